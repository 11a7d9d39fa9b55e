import numpy as np

from mmcil.memory.codecs.base import Codec
from mmcil.registry import CODECS


@CODECS.register_module()
class RawCodec(Codec):
    """One byte for each colour of each pixel, as FrameMaker's paper counts."""

    name = 'raw'
    is_lossless = True

    def encode(self, frames: np.ndarray) -> bytes:
        return frames.tobytes()

    @classmethod
    def decode(cls, payload: bytes, shape: tuple[int, ...]) -> np.ndarray:
        return np.frombuffer(bytearray(payload), dtype=np.uint8).reshape(shape)
