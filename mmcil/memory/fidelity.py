"""What storing does to a frame, and how far its features then are from its video's."""

import torch
from torch import Tensor


def to_pixels(frames: Tensor) -> Tensor:
    return frames.round().clamp(0, 255).to(torch.uint8)


def feature_errors(stored: Tensor, source: Tensor) -> Tensor:
    """The squared distances of ``[N, C]`` features, relative to the source's squared norm."""
    return (stored - source).square().sum(dim=1) / source.square().sum(dim=1).clamp_min(1e-12)
