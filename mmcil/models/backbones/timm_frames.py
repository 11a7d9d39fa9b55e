from functools import partial
from typing import Any

from mmengine.model import BaseModule
from torch import Tensor

from mmcil.models.timm_networks import timm_network
from mmcil.registry import MODELS


@MODELS.register_module()
class TimmFrames(BaseModule):
    """Any timm image model, such as a ViT, on each frame alone. It gives ``[N * T, C]``.

    Its layers are below ``backbone.network``. Give the data preprocessor its mean and deviation.

    Args:
        model: A timm name, such as ``vit_base_patch16_224.augreg_in21k_ft_in1k``.
        pretrained: True for timm's own weights, a Hugging Face repository, a file, or None.
        options: For ``timm.create_model``, such as ``img_size``.
    """

    def __init__(self, model: str, pretrained: bool | str | None = True, **options: Any) -> None:
        super().__init__()
        self._initial_network = partial(timm_network, model, pretrained, **options)
        self.network = timm_network(model, None, **options)

    def init_weights(self) -> None:
        """Not in the constructor, so that a run which starts from a checkpoint fetches nothing."""
        self.network.load_state_dict(self._initial_network().state_dict())

    def forward(self, frames: Tensor) -> Tensor:
        return self.network(frames)
