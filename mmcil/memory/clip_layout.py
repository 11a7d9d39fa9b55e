"""Converts between ``[..., T, C, H, W]`` clips and what a recognizer's pipeline packs."""

import torch
from torch import Tensor

from mmcil.errors import UserError


def to_clips(inputs: Tensor, format_shape: str) -> Tensor:
    if format_shape == 'NCHW':
        return inputs
    if inputs.shape[-5] != 1:
        raise UserError(
            'An exemplar is one clip, but the validation pipeline gives '
            f'{inputs.shape[-5]} clips or crops a video. Give it one.'
        )
    return inputs.squeeze(-5).transpose(-4, -3)


def to_inputs(clips: Tensor, format_shape: str) -> Tensor:
    if format_shape == 'NCHW':
        return clips.contiguous()
    return clips.transpose(-4, -3).unsqueeze(-5).contiguous()


def stretch(frames: Tensor, length: int) -> Tensor:
    """Repeat frames evenly until there are ``length`` of them."""
    count = frames.shape[-4]
    if count == 1:
        return frames.expand(*frames.shape[:-4], length, *frames.shape[-3:])
    return frames.index_select(-4, torch.arange(length, device=frames.device) * count // length)
