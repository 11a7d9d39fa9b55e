import re
from typing import Any

from mmaction.models.backbones import ResNetTSM as StockResNetTSM
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmcil.models.backbones.temporal_shift import use_channels_last
from mmcil.models.weights import fetch_weights, load_weights
from mmcil.registry import MODELS
from mmcil.runtime.tensor_files import read_weights


@MODELS.register_module()
class ResNetTSM(StockResNetTSM):
    """MMAction2's TSM (Lin, Gan and Han, ICCV 2019), with checked ImageNet weights.

    The stock loader takes whatever keys happen to match, which may be none. This one
    also runs channels-last. Its outputs and its weights' names are the stock class's.

    Args:
        depth: 18, 34, 50, 101 or 152.
        pretrained: A Hugging Face repository such as ``timm/resnet50.tv_in1k``, a file of
            torchvision, timm or MMAction2 weights, or None for a random start.
        kwargs: As for the stock class.
    """

    def __init__(self, depth: int, pretrained: str | None = None, **kwargs: Any) -> None:
        if 'Pretrained' in str(kwargs.get('init_cfg')):
            raise ValueError('`init_cfg` would load weights unchecked. Name them in `pretrained`.')
        super().__init__(depth, pretrained=pretrained, **kwargs)
        use_channels_last(self)

    def make_temporal_shift(self) -> None:
        # The stock method expects four stages, whatever `num_stages` is.
        for stage in range(self.num_stages, 4):
            self.add_module(f'layer{stage + 1}', nn.Sequential())
        super().make_temporal_shift()

    def init_weights(self) -> None:
        BaseModule.init_weights(self)
        if self.pretrained is not None:
            weights = read_weights(fetch_weights(str(self.pretrained)))
            load_weights(self, self._renamed(weights), self.pretrained)

    def _renamed(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The file's backbone tensors under our names. Classifiers and later stages are cut."""
        own = self.state_dict()
        names = {_torchvision_name(name): name for name in own}
        # No image model has non-local blocks, and old files count no batches.
        renamed = {
            name: tensor
            for name, tensor in own.items()
            if 'non_local_block' in name or name.endswith('num_batches_tracked')
        }
        for name, tensor in weights.items():
            name = _torchvision_name(name.removeprefix('backbone.'))
            if name in names or name.split('.')[0] in self.res_layers:
                renamed[names.get(name, name)] = tensor
        return renamed


def _torchvision_name(name: str) -> str:
    name = re.sub(r'\.(net|block)\.', '.', name)
    name = name.replace('downsample.conv.', 'downsample.0.')
    name = name.replace('downsample.bn.', 'downsample.1.')
    name = re.sub(r'conv(\d)\.bn\.', r'bn\1.', name)
    return re.sub(r'conv(\d)\.conv\.', r'conv\1.', name)
