"""Configs as data: how they enter a checkpoint, and how much is believed when they come out."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from mmcil.config_files import import_custom_modules, leaves
from mmcil.engine.checkpoints.vetting import confined, require_harmless
from mmcil.errors import UserError

# Where and how this attempt was started, as opposed to what the run is.
_LAUNCH_KEYS = ('work_dir', 'resume', 'launcher')
_SCORING_KEYS = (
    *('model', 'data_root', 'class_names', 'earlier_data'),
    *('val_dataloader', 'test_dataloader', 'test_evaluator'),
)
# A checkpoint holds the weights that these would fetch.
_WEIGHT_KEYS = ('pretrained', 'init_cfg', 'load_from')


def plain_config(cfg: Config) -> dict[str, Any]:
    plain = {key: value for key, value in cfg.to_dict().items() if key not in _LAUNCH_KEYS}
    for path, value in leaves(plain):
        if not isinstance(value, str | int | float | dict | list | tuple | None):
            raise UserError(
                f'Config key `{".".join(path)}` is a {type(value).__name__}. A checkpoint stores '
                'its config, which may hold only text, numbers, lists and dicts. '
                'Name a type as text.'
            )
    return plain


def split_of(config: Mapping[str, Any]) -> str:
    """The list that a run is scored on."""
    return config['train_cfg'].get('split', 'test')


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    before, after = ({'.'.join(path): value for path, value in leaves(one)} for one in (old, new))
    return [key for key in {**before, **after} if before.get(key, ...) != after.get(key, ...)]


def scoring_config(stored: Mapping[str, Any], trust: bool) -> Config:
    """The part of a checkpoint's config that builds and scores its model."""
    part = {key: stored[key] for key in _SCORING_KEYS if key in stored}
    return Config(vetted(without_weights(part), stored, trust))


def training_config(stored: Mapping[str, Any], trust: bool) -> Config:
    """A checkpoint's config, to train on with. The checkpoint itself records its extractors."""
    part = {key: value for key, value in stored.items() if key not in ('extractors', *_LAUNCH_KEYS)}
    return Config(vetted(without_weights(part), stored, trust))


def vetted(part: dict[str, Any], stored: Mapping[str, Any], trust: bool) -> dict[str, Any]:
    """``part`` of the checkpoint whose config is ``stored``, once it is safe to build."""
    if trust:
        import_custom_modules(stored.get('custom_imports'))
        return part
    require_harmless(part := confined(part))
    return part


def without_weights(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: None if key in _WEIGHT_KEYS else without_weights(one) for key, one in value.items()
        }
    if isinstance(value, list | tuple):
        return type(value)(map(without_weights, value))
    return value
