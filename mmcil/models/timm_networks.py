"""Image networks from timm. It is imported on use, since that takes seconds."""

from typing import Any

from torch import nn

from mmcil.errors import UserError, did_you_mean
from mmcil.models.dinov2_weights import in_timm_names
from mmcil.models.weights import fetch_weights
from mmcil.runtime.tensor_files import read_weights


def timm_network(model: str, pretrained: bool | str | None, **options: Any) -> nn.Module:
    """``model`` without its classifier. ``pretrained`` is True for timm's own weights."""
    import timm

    if not model.startswith(('hf-hub:', 'hf_hub:')) and not timm.is_model(model):
        raise ValueError(f'timm has no model {model!r}.{did_you_mean(model, timm.list_models())}')
    given = None
    if isinstance(pretrained, str):
        given = dict(state_dict=in_timm_names(read_weights(fetch_weights(pretrained))))
    try:
        return timm.create_model(
            model, bool(pretrained), pretrained_cfg_overlay=given, num_classes=0, **options
        )
    except Exception as error:  # From the hub's HTTP library of the day, or from any loader.
        if not pretrained:
            raise
        raise UserError(
            f'Cannot load the weights of {model}{f" from {pretrained}" if given else ""} '
            f'({type(error).__name__}: '
            f'{" ".join(str(error).split())[:300]}). Check the name and the network, '
            'or give a file of its weights as `pretrained`.'
        ) from error


def preprocessing_of(network: nn.Module) -> dict[str, Any]:
    """The sizes, statistics and interpolation that its weights were trained under."""
    from timm.data import resolve_model_data_config

    return resolve_model_data_config(network)
