"""Makes a network that will not train again cheaper to run."""

import torch
from mmaction.models.backbones.resnet_tsm import TemporalShift
from mmcv import cnn
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

# By exact type: a subclass, such as a weight-standardised convolution, computes something else.
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, cnn.Conv2d, cnn.Conv3d)
_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def fold_norms(network: nn.Module, dtype: torch.dtype) -> None:
    """Merge each batch norm into the convolution before it, and store that in ``dtype``.

    MMCV's ``fuse_conv_bn`` misses a convolution inside a shift. Autocast would cast frozen
    weights anew on every pass.
    """
    for block in network.modules():
        if not isinstance(block, cnn.ConvModule) or block.with_spectral_norm:
            continue
        conv = block.conv.net if isinstance(block.conv, TemporalShift) else block.conv
        norm = block.norm
        if (
            type(conv) in _CONVOLUTIONS
            and type(norm) in _NORMS
            and norm.running_mean is not None
            and block.order.index('norm') == block.order.index('conv') + 1
        ):
            conv.weight, conv.bias = fuse_conv_bn_weights(
                *(conv.weight, conv.bias),
                *(norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias),
            )
            conv.to(dtype)
            block.with_norm = False
