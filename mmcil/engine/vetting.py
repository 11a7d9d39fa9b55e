"""What a checkpoint's config may ask for, when its author is not trusted.

A registry imports and calls any dotted name, and some of OpenMMLab's classes import, unpickle,
download or write whatever their arguments name. So of theirs, only known kinds are built.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.registry import Registry, root

from mmcil import registry
from mmcil.config_files import leaves
from mmcil.errors import UserError
from mmcil.models.weights import is_file_name

_UPSTREAM = ('mmaction.', 'mmcv.', 'mmengine.')
_HARMLESS_PACKAGES = (
    *('mmaction.models.recognizers', 'mmaction.models.backbones', 'mmaction.models.necks'),
    *('mmaction.models.common', 'mmaction.models.losses', 'mmaction.models.utils'),
    *('mmaction.models.data_preprocessors', 'mmaction.datasets.transforms', 'mmcv.transforms'),
    *('mmaction.engine.optimizers', 'mmcv.cnn', 'mmengine.model', 'mmengine.optim'),
)
_HARMLESS_NAMES = {
    *('VideoDataset', 'RawframeDataset', 'DefaultSampler', 'AccMetric', 'ValLoop', 'TestLoop'),
    *('CheckpointHook', 'DistSamplerSeedHook', 'EmptyCacheHook', 'IterTimerHook', 'LoggerHook'),
    *('ParamSchedulerHook', 'RuntimeInfoHook', 'SyncBuffersHook', 'LogProcessor'),
    *('ActionVisualizer', 'Visualizer', 'LocalVisBackend', 'TensorboardVisBackend'),
}
_TYPE_KEYS = ('type', 'constructor', 'runner_type')
# Some of the harmless classes hand these to a registry, as a type.
_TYPE_OPTIONS = ('resize_type', 'conv_type', 'padding_mode', 'norm', 'act')
_PADDINGS = {'zeros', 'circular', 'constant', 'edge', 'symmetric'}
_SCOPE_KEYS = ('_scope_', 'default_scope')
_STORAGE_KEYS = {'io_backend', 'backend_args', 'file_client_args'}
# Without these, a run writes into its own folder and its data root.
_PLACE = re.compile(r'(.*\.)?(\w*save_dir|out_dir|\w+_save_file)|frame_cache\.folder')
# MMEngine writes a key into resolved_config.py as it is, and a stream's key names a folder.
_KEY = re.compile(r'[\w -][\w .-]*')


def require_harmless(config: Mapping[str, Any]) -> None:
    kinds = [
        kind for one in (*vars(root).values(), *vars(registry).values()) for kind in _kinds(one)
    ]
    allowed = {name for name, _ in kinds} - {name for name, kind in kinds if not _is_harmless(kind)}
    for path, value in leaves(config):
        if odd := [key for key in path if not _KEY.fullmatch(key)]:
            _refuse(f'has the key {odd[0]!r}, which is no plain name')
        if objection := _objection(path, value, allowed):
            _refuse(f'names {value!r} at `{".".join(path)}`, which {objection}')


def confined(config: Mapping[str, Any]) -> dict[str, Any]:
    """``config`` without its places to write to, and without modules that are not yet imported."""
    kept = _without_places(config, '')
    if imports := (kept.pop('custom_imports', None) or {}).get('imports'):
        names = [imports] if isinstance(imports, str) else imports
        kept['custom_imports'] = dict(imports=[name for name in names if name in sys.modules])
    return kept


def _refuse(reason: str) -> None:
    raise UserError(
        f'The checkpoint {reason}. If you trust its author, pass --trust: '
        'that runs its `custom_imports`, and builds all that it names.'
    )


def _objection(path: tuple[str, ...], value: object, allowed: set[str]) -> str | None:
    name = path[-1]
    is_type_option = name in _TYPE_OPTIONS and isinstance(value, str) and value not in _PADDINGS
    if (name in _TYPE_KEYS or is_type_option) and str(value) not in allowed:
        return 'is not registered, or not known to be harmless'
    if name in _SCOPE_KEYS and value not in ('mmcil', 'mmaction', 'mmengine'):
        return 'is not registered'
    if _STORAGE_KEYS.intersection(path) and value not in ('disk', 'local', None):
        return 'is not the local disk'
    if not isinstance(value, str):
        return None
    if (name == 'pretrained' and not is_file_name(value)) or (name == 'model' and ':' in value):
        return 'would be downloaded'
    return 'would be downloaded' if '://' in value else None


def _is_harmless(kind: Any) -> bool:
    """Ours are, and so is what the user's own program has registered."""
    module = kind.__module__
    is_listed = module.startswith(_HARMLESS_PACKAGES) or kind.__name__ in _HARMLESS_NAMES
    return is_listed or not module.startswith(_UPSTREAM)


def _kinds(candidate: object) -> Iterator[tuple[str, Any]]:
    if isinstance(candidate, Registry):
        for name, kind in candidate.module_dict.items():
            yield from ((name, kind), (f'{candidate.scope}.{name}', kind))
        for child in candidate.children.values():
            yield from _kinds(child)


def _without_places(value: Any, prefix: str) -> Any:
    if isinstance(value, Mapping):
        paths = {key: f'{prefix}{key}' for key in value}
        kept = [key for key in value if not _PLACE.fullmatch(paths[key])]
        return {key: _without_places(value[key], f'{paths[key]}.') for key in kept}
    if isinstance(value, list | tuple):
        return type(value)(_without_places(one, prefix) for one in value)
    return value
