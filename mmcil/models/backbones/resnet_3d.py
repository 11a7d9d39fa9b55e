from typing import Any

from mmaction.models.backbones import ResNet3dSlowOnly
from torch import Tensor

from mmcil.errors import require_count
from mmcil.models.backbones.image_weights import load_image_weights, refuse_init_cfg
from mmcil.registry import MODELS


@MODELS.register_module()
class ResNet3D(ResNet3dSlowOnly):
    """SlowFast's slow pathway (Feichtenhofer et al., ICCV 2019), which FrameMaker calls R3D.

    It takes and gives ``[N * T, C, H, W]`` as TSM does, so it runs under ``Recognizer2D`` on the
    same pipelines. Its ImageNet weights are checked, and spread evenly over time.

    Args:
        depth: 18, 34, 50, 101 or 152.
        pretrained: As for ``ResNetTSM``.
        num_segments: Frames in a clip.
        kwargs: As for MMAction2's ``ResNet3dSlowOnly``.
    """

    def __init__(
        self, depth: int, pretrained: str | None = None, num_segments: int = 8, **kwargs: Any
    ) -> None:
        refuse_init_cfg(kwargs)
        require_count('num_segments', num_segments)
        super().__init__(depth=depth, pretrained=None, **kwargs)
        self.num_segments = num_segments
        self._image_weights = pretrained

    def init_weights(self) -> None:
        super().init_weights()
        if self._image_weights is not None:
            load_image_weights(self, str(self._image_weights))

    def forward(self, frames: Tensor) -> Tensor:
        clips = frames.unflatten(0, (-1, self.num_segments)).transpose(1, 2)
        return super().forward(clips).transpose(1, 2).flatten(0, 1)
