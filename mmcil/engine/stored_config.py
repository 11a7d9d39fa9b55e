"""Configs as data: how they enter a checkpoint, and how much is believed when they come out."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry, root

from mmcil.config_files import import_custom_modules
from mmcil.errors import UserError

# Where and how this attempt was started, as opposed to what the run is.
_LAUNCH_KEYS = ('work_dir', 'resume', 'launcher')
_SCORING_KEYS = ('model', 'data_root', 'val_dataloader', 'test_dataloader', 'test_evaluator')
# A checkpoint holds the weights that these would fetch.
_WEIGHT_KEYS = ('pretrained', 'init_cfg')


def plain_config(cfg: Config) -> dict[str, Any]:
    plain = {key: value for key, value in cfg.to_dict().items() if key not in _LAUNCH_KEYS}
    for key, value in _leaves(plain):
        if not isinstance(value, str | int | float | None):
            raise UserError(
                f'Config key `{key}` is a {type(value).__name__}. A checkpoint stores its config, '
                'which may hold only text, numbers, lists and dicts. Name a type as text.'
            )
    return plain


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = dict(_leaves(old)), dict(_leaves(new))
    return [key for key in {**before, **after} if before.get(key) != after.get(key)]


def scoring_config(stored: Mapping[str, Any], trust: bool) -> Config:
    """The part of a checkpoint's config that builds and scores its model.

    A registry would import and call any dotted name. So without ``trust`` nothing is imported,
    and every type must be registered already.
    """
    config = _without_weights({key: stored[key] for key in _SCORING_KEYS if key in stored})
    if trust:
        import_custom_modules(stored.get('custom_imports'))
        return Config(config)
    known = {name for one in vars(root).values() for name in _registered_names(one)}
    for key, value in _leaves(config):
        name = key.rpartition('.')[2]
        foreign_scope = name == '_scope_' and value not in ('mmcil', 'mmaction', 'mmengine')
        if foreign_scope or (name == 'type' and value not in known):
            raise UserError(
                f'The checkpoint names {value!r} at `{key}`, which is not registered. '
                'If you trust its author, pass --trust: that runs its `custom_imports`.'
            )
    return Config(config)


def _registered_names(registry: object) -> Iterator[str]:
    if isinstance(registry, Registry):
        for name in registry.module_dict:
            yield from (name, f'{registry.scope}.{name}')
        for child in registry.children.values():
            yield from _registered_names(child)


def _without_weights(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: None if key in _WEIGHT_KEYS else _without_weights(one)
            for key, one in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(map(_without_weights, value))
    return value


def _leaves(value: Any, path: str = '') -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, one in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(one, f'{path}.{key}' if path else str(key))
    else:
        yield path, value
