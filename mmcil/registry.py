"""The registries. Configs name what is in them as ``type='mmcil.Name'``."""

import mmcil.compat  # noqa: F401  # isort: skip

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmaction import registry as mmaction
from mmengine.registry import Registry


class _OwnRegistry(Registry):
    """Has no relative in MMAction2, so there is no default scope to switch to, or to warn of."""

    @contextmanager
    def switch_scope_and_registry(self, scope: str | None) -> Iterator[Registry]:
        yield self


def _registry(name: str, parent: Registry | None = None) -> Registry:
    kind = _OwnRegistry if parent is None else Registry
    return kind(name, parent=parent, scope='mmcil', locations=['mmcil.plugins'])


RUNNERS = _registry('runner', mmaction.RUNNERS)
LOOPS = _registry('loop', mmaction.LOOPS)
HOOKS = _registry('hook', mmaction.HOOKS)
DATASETS = _registry('dataset', mmaction.DATASETS)
TRANSFORMS = _registry('transform', mmaction.TRANSFORMS)
MODELS = _registry('model', mmaction.MODELS)
METRICS = _registry('metric', mmaction.METRICS)

SCENARIOS = _registry('scenario')
MEMORY_BUFFERS = _registry('memory buffer')
EXEMPLAR_SAMPLERS = _registry('exemplar sampler')
CONDENSERS = _registry('condenser')
CODECS = _registry('codec')
EXTRACTORS = _registry('extractor')
DISTILLERS = _registry('distiller')
PARAMETER_SELECTORS = _registry('parameter selector')
PARTS = _registry('part')


def build_part(config: Any, registry: Registry, base: type) -> Any:
    """A user's class that lacks its base class would fail only when it is first called."""
    part = registry.build(config)
    if not isinstance(part, base):
        raise TypeError(f'{type(part).__name__} must inherit {base.__name__}.')
    return part
