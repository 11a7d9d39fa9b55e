"""Configs as data: how they enter a checkpoint, and how much is believed when they come out."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry, root

from mmcil import registry
from mmcil.config_files import import_custom_modules
from mmcil.errors import UserError
from mmcil.models.weights import is_file_name

# Where and how this attempt was started, as opposed to what the run is.
_LAUNCH_KEYS = ('work_dir', 'resume', 'launcher')
_SCORING_KEYS = (
    *('model', 'data_root', 'class_names', 'earlier_data'),
    *('val_dataloader', 'test_dataloader', 'test_evaluator'),
)
# A checkpoint holds the weights that these would fetch.
_WEIGHT_KEYS = ('pretrained', 'init_cfg')
_TYPE_KEYS = ('type', 'constructor', 'runner_type')
_SCOPE_KEYS = ('_scope_', 'default_scope')
# The others send what they are given to a server.
_LOCAL_BACK_ENDS = ('LocalVisBackend', 'TensorboardVisBackend')


def plain_config(cfg: Config) -> dict[str, Any]:
    plain = {key: value for key, value in cfg.to_dict().items() if key not in _LAUNCH_KEYS}
    for key, value in _leaves(plain):
        if not isinstance(value, str | int | float | None):
            raise UserError(
                f'Config key `{key}` is a {type(value).__name__}. A checkpoint stores its config, '
                'which may hold only text, numbers, lists and dicts. Name a type as text.'
            )
    return plain


def split_of(config: Mapping[str, Any]) -> str:
    """The list that a run is scored on."""
    return config['train_cfg'].get('split', 'test')


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = dict(_leaves(old)), dict(_leaves(new))
    return [key for key in {**before, **after} if before.get(key, ...) != after.get(key, ...)]


def scoring_config(stored: Mapping[str, Any], trust: bool) -> Config:
    """The part of a checkpoint's config that builds and scores its model."""
    part = {key: stored[key] for key in _SCORING_KEYS if key in stored}
    return Config(vetted(without_weights(part), stored, trust))


def training_config(stored: Mapping[str, Any], trust: bool) -> Config:
    """A checkpoint's config, to train on with. The checkpoint itself records its extractors."""
    part = {key: value for key, value in stored.items() if key != 'extractors'}
    return Config(vetted(without_weights(part), stored, trust))


def vetted(part: dict[str, Any], stored: Mapping[str, Any], trust: bool) -> dict[str, Any]:
    """``part`` of the checkpoint whose config is ``stored``, once it is safe to build.

    A registry would import and call any dotted name. So without ``trust`` nothing is imported,
    every type must be registered already, and no server is asked but for timm's own weights.
    """
    if trust:
        import_custom_modules(stored.get('custom_imports'))
        return part
    registries = [*vars(root).values(), *vars(registry).values()]
    known = {name for one in registries for name in _registered_names(one)}
    for key, value in _leaves(part):
        if objection := _objection(key.rpartition('.')[2], value, known):
            raise UserError(
                f'The checkpoint names {value!r} at `{key}`, which {objection}. '
                'If you trust its author, pass --trust: that runs its `custom_imports`.'
            )
    return part


def _objection(name: str, value: object, known: set[str]) -> str | None:
    if name in _TYPE_KEYS and value not in known:
        return 'is not registered'
    if name in _SCOPE_KEYS and value not in ('mmcil', 'mmaction', 'mmengine'):
        return 'is not registered'
    if not isinstance(value, str):
        return None
    if name == 'type' and value.endswith('VisBackend') and not value.endswith(_LOCAL_BACK_ENDS):
        return 'would send the run to a server'
    if (name == 'pretrained' and not is_file_name(value)) or (name == 'model' and ':' in value):
        return 'would be downloaded'
    return None


def _registered_names(registry: object) -> Iterator[str]:
    if isinstance(registry, Registry):
        for name in registry.module_dict:
            yield from (name, f'{registry.scope}.{name}')
        for child in registry.children.values():
            yield from _registered_names(child)


def without_weights(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: None if key in _WEIGHT_KEYS else without_weights(one) for key, one in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(map(without_weights, value))
    return value


def _leaves(value: Any, path: str = '') -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, one in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(one, f'{path}.{key}' if path else str(key))
    else:
        yield path, value
