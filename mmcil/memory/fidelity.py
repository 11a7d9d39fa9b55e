"""What storing does to a frame, and how far its features then are from its video's."""

import numpy as np
import torch
from torch import Tensor

from mmcil.memory.codecs import Codec


def to_pixels(frames: Tensor) -> Tensor:
    return frames.round().clamp(0, 255).to(torch.uint8)


def to_array(frames: Tensor) -> np.ndarray:
    """``[F, 3, H, W]`` pixels as a codec takes them."""
    return to_pixels(frames.detach()).movedim(1, -1).cpu().numpy()


def as_stored(frames: Tensor, codec: Codec) -> Tensor:
    """``[F, 3, H, W]`` pixels as replay would get them, with the gradient of ``codec.imitate``."""
    if codec.is_lossless:
        stored = to_pixels(frames.detach())
    else:
        array = to_array(frames)
        stored = torch.from_numpy(codec.decode(codec.encode(array), array.shape)).movedim(-1, 1)
    likeness = codec.imitate(frames)
    return stored.to(frames) + (likeness - likeness.detach())


def feature_errors(stored: Tensor, source: Tensor) -> Tensor:
    """The squared distances of ``[N, C]`` features, relative to the source's squared norm."""
    return (stored - source).square().sum(dim=1) / source.square().sum(dim=1).clamp_min(1e-12)
