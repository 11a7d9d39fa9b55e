from typing import Any

from mmaction.models.backbones import ResNetTSM as StockResNetTSM
from mmengine.model import BaseModule
from torch import nn

from mmcil.models.backbones.image_weights import load_image_weights, refuse_init_cfg
from mmcil.models.backbones.temporal_shift import use_channels_last
from mmcil.registry import MODELS


@MODELS.register_module()
class ResNetTSM(StockResNetTSM):
    """MMAction2's TSM (Lin, Gan and Han, ICCV 2019), with checked ImageNet weights.

    The stock loader takes whatever keys happen to match, which may be none. This one
    also runs channels-last. Its outputs and its weights' names are the stock class's.

    Args:
        depth: 18, 34, 50, 101 or 152.
        pretrained: A Hugging Face repository such as ``timm/resnet50.tv_in1k``, a file of
            torchvision, timm or MMAction2 weights, or None for a random start.
        last_relu: False lets features be negative, as UCIR wants for its cosines.
        kwargs: As for the stock class.
    """

    def __init__(
        self, depth: int, pretrained: str | None = None, last_relu: bool = True, **kwargs: Any
    ) -> None:
        refuse_init_cfg(kwargs)
        super().__init__(depth, pretrained=pretrained, **kwargs)
        if not last_relu:
            last = self.get_submodule(self.res_layers[-1])[-1]
            # A shift or a non-local block may wrap it.
            (block,) = (one for one in last.modules() if isinstance(one, self.block))
            block.relu = nn.Identity()
        use_channels_last(self)

    def make_temporal_shift(self) -> None:
        # The stock method expects four stages, whatever `num_stages` is.
        for stage in range(self.num_stages, 4):
            self.add_module(f'layer{stage + 1}', nn.Sequential())
        super().make_temporal_shift()

    def init_weights(self) -> None:
        BaseModule.init_weights(self)
        if self.pretrained is not None:
            load_image_weights(self, str(self.pretrained))
