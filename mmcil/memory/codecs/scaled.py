import struct

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from mmcil.errors import require_choice, require_positive, require_share
from mmcil.memory.codecs.base import Codec
from mmcil.registry import CODECS

_HEADER = struct.Struct('<HH')  # The stored height and width.


@CODECS.register_module()
class ScaledCodec(Codec):
    """Raw pixels at a lower resolution, which replay enlarges again.

    Args:
        scale: The stored share of each side, rounded down to whole pixels. At 0.35, eight
            frames take fewer bytes than one at full size.
        grey: Keep one channel, as depth and infrared videos need. Eight frames then fit at 0.61.
    """

    name = 'scaled'

    def __init__(self, scale: float = 0.35, grey: bool = False) -> None:
        require_positive('scale', scale)
        require_share('scale', scale)
        require_choice('grey', grey, True, False)
        self.scale = scale
        self.grey = grey

    def encode(self, frames: np.ndarray) -> bytes:
        small = _to_array(self._shrink(_to_tensor(frames)))
        return _HEADER.pack(*small.shape[1:3]) + small.tobytes()

    @classmethod
    def decode(cls, payload: bytes, shape: tuple[int, ...]) -> np.ndarray:
        if len(payload) <= _HEADER.size:
            raise ValueError('it holds no pixels')
        small = np.frombuffer(payload, np.uint8, offset=_HEADER.size)
        small = small.reshape(shape[0], *_HEADER.unpack_from(payload), -1)
        return _to_array(_enlarge(_to_tensor(small), (shape[3], *shape[1:3])))

    def imitate(self, frames: Tensor) -> Tensor:
        return _enlarge(self._shrink(frames), frames.shape[1:])

    def _shrink(self, frames: Tensor) -> Tensor:
        size = [max(1, int(self.scale * side)) for side in frames.shape[2:]]
        small = interpolate(frames, size, mode='area')
        return small.mean(dim=1, keepdim=True) if self.grey else small


def _enlarge(frames: Tensor, shape: tuple[int, ...]) -> Tensor:
    """To ``[F, *shape]``, where ``shape`` is channels, height and width."""
    if frames.shape[1] not in (1, shape[0]):
        raise ValueError('it holds another number of pixels')
    return interpolate(frames, shape[1:], mode='bilinear').expand(-1, *shape)


def _to_tensor(frames: np.ndarray) -> Tensor:
    return torch.from_numpy(frames.astype(np.float32)).movedim(-1, 1)


def _to_array(frames: Tensor) -> np.ndarray:
    return frames.round().to(torch.uint8).movedim(1, -1).contiguous().numpy()
