from typing import Any

from torch import Tensor

from mmcil.models.heads.cosine import CosineHead
from mmcil.registry import MODELS


@MODELS.register_module()
class DistanceHead(CosineHead):
    """TCD's head (Park, Kang and Han, ICCV 2021): logits are ``2 * scale² * (cosine - 1)``.

    That is minus the squared distance between feature and row, both at the length ``scale``.

    Args:
        in_channels: Channels of the backbone's output.
        scale: The first value of the learned length.
        kwargs: As for ``CosineHead``.
    """

    def __init__(self, in_channels: int, scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(in_channels, scale, **kwargs)

    def classify(self, features: Tensor) -> Tensor:
        return 2 * self.scale.square() * (self.cosines(features) - 1)
