"""Puts a torchvision, timm or MMAction2 ResNet's weights into a video ResNet, all or none."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from mmcil.models.weights import fetch_weights, load_weights
from mmcil.runtime.tensor_files import read_weights


def refuse_init_cfg(arguments: Mapping[str, Any]) -> None:
    if 'Pretrained' in str(arguments.get('init_cfg')):
        raise ValueError('`init_cfg` would load weights unchecked. Name them in `pretrained`.')


def load_image_weights(resnet: Any, source: str) -> None:
    """The file's classifier, and stages that ``resnet`` lacks, are cut."""
    own = resnet.state_dict()
    names = {_torchvision_name(name): name for name in own}
    # No image model has non-local blocks, and old files count no batches.
    renamed = {
        name: tensor
        for name, tensor in own.items()
        if 'non_local_block' in name or name.endswith('num_batches_tracked')
    }
    for name, tensor in read_weights(fetch_weights(source)).items():
        name = _torchvision_name(name.removeprefix('backbone.'))
        if name in names:
            renamed[names[name]] = _inflated(tensor, own[names[name]])
        elif name.split('.')[0] in resnet.res_layers:
            renamed[name] = tensor
    load_weights(resnet, renamed, source)


def _torchvision_name(name: str) -> str:
    name = re.sub(r'\.(net|block)\.', '.', name)
    name = name.replace('downsample.conv.', 'downsample.0.')
    name = name.replace('downsample.bn.', 'downsample.1.')
    name = re.sub(r'conv(\d)\.bn\.', r'bn\1.', name)
    return re.sub(r'conv(\d)\.conv\.', r'conv\1.', name)


def _inflated(kernel: Tensor, own: Tensor) -> Tensor:
    """A 2D kernel as a 3D one that gives the same on a still video."""
    if (kernel.ndim, own.ndim) != (4, 5):
        return kernel
    return kernel[:, :, None].repeat(1, 1, own.shape[2], 1, 1) / own.shape[2]
