import struct

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mmcil.errors import require_positive, require_share
from mmcil.memory.codecs.base import Codec
from mmcil.registry import CODECS

_HEADER = struct.Struct('<HH')  # The stored height and width.


@CODECS.register_module()
class ScaledCodec(Codec):
    """Raw pixels at a lower resolution, which replay enlarges again.

    Args:
        scale: The stored share of each side, rounded down to whole pixels. At 0.35, eight
            frames take fewer bytes than one at full size.
    """

    name = 'scaled'

    def __init__(self, scale: float = 0.35) -> None:
        require_positive('scale', scale)
        require_share('scale', scale)
        self.scale = scale

    def encode(self, frames: np.ndarray) -> bytes:
        small = _to_array(self._shrink(_to_tensor(frames)))
        return _HEADER.pack(*small.shape[1:3]) + small.tobytes()

    @classmethod
    def decode(cls, payload: bytes, shape: tuple[int, ...]) -> np.ndarray:
        if len(payload) <= _HEADER.size:
            raise ValueError('it holds no pixels')
        small = np.frombuffer(payload, np.uint8, offset=_HEADER.size)
        small = small.reshape(shape[0], *_HEADER.unpack_from(payload), shape[3])
        return _to_array(_enlarge(_to_tensor(small), shape[1:3]))

    def imitate(self, frames: Tensor) -> Tensor:
        return _enlarge(self._shrink(frames), frames.shape[2:])

    def _shrink(self, frames: Tensor) -> Tensor:
        size = [max(1, int(self.scale * side)) for side in frames.shape[2:]]
        return interpolate(frames, size, mode='area')


def _enlarge(frames: Tensor, size: tuple[int, ...]) -> Tensor:
    return interpolate(frames, size, mode='bilinear')


def _to_tensor(frames: np.ndarray) -> Tensor:
    return torch.from_numpy(frames.astype(np.float32)).movedim(-1, 1)


def _to_array(frames: Tensor) -> np.ndarray:
    return frames.round().to(torch.uint8).movedim(1, -1).contiguous().numpy()
