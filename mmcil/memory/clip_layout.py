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
    return clips if format_shape == 'NCHW' else clips.transpose(-4, -3).unsqueeze(-5)


def stretch(frames: Tensor, length: int) -> Tensor:
    """Repeat frames evenly until there are ``length`` of them. A single one is not copied."""
    count = frames.shape[-4]
    if count in (1, length):
        return frames.expand(*frames.shape[:-4], length, *frames.shape[-3:])
    return frames.index_select(-4, torch.arange(length, device=frames.device) * count // length)
