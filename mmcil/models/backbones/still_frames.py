"""A ResNet's maps of a frame that is repeated, without computing equal frames twice.

Copies of a frame differ only through the zeros that a shift brings in at both ends of the clip,
and those travel one frame with each shift. So the stem sees 1 frame, the first block 3, the
next 5, and the middle one stands for all that are still equal.
"""

from typing import Any

import torch
from mmaction.models.backbones import ResNet
from mmaction.models.backbones import ResNetTSM as StockResNetTSM
from mmaction.models.backbones.resnet_tsm import TemporalShift
from torch import Tensor

from mmcil.models.backbones.resnet_tsm import ResNetTSM


def is_plain_resnet(backbone: Any) -> bool:
    """Whether shifts are all that carries anything from one frame to another."""
    if type(backbone) in (ResNetTSM, StockResNetTSM):
        if backbone.non_local_cfg or backbone.temporal_pool:
            return False
    elif type(backbone) is not ResNet:
        return False
    return list(backbone.out_indices) == [backbone.num_stages - 1]


def still_maps(backbone: ResNet, frames: Tensor, length: int) -> Tensor:
    """``[N * length, C, H, W]`` maps of ``[N, 3, H, W]`` frames that each fill a clip."""
    maps = backbone.maxpool(backbone.conv1(frames))
    for stage in backbone.res_layers:
        for block in backbone.get_submodule(stage):
            shifts = [module for module in block.modules() if isinstance(module, TemporalShift)]
            distinct = min(len(maps) // len(frames) + 2 * len(shifts), length)
            for shift in shifts:
                shift.num_segments = distinct
            maps = block(_repeat_middle(maps, len(frames), distinct))
            for shift in shifts:
                shift.num_segments = backbone.num_segments
    return _repeat_middle(maps, len(frames), length)


def _repeat_middle(maps: Tensor, clips: int, length: int) -> Tensor:
    count = len(maps) // clips
    if count == length:
        return maps
    # As [clips, T, H, W, C], so that the result is channels-last.
    before, middle, after = (
        maps.movedim(1, -1).unflatten(0, (clips, count)).split([count // 2, 1, count // 2], dim=1)
    )
    middle = middle.expand(-1, length - count + 1, -1, -1, -1)
    return torch.cat([before, middle, after], dim=1).flatten(0, 1).movedim(-1, 1)
