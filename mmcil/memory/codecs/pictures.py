"""Picture formats. An exemplar's frames are stacked into one tall picture, under one header."""

from io import BytesIO
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from mmcil.errors import UserError, require_quality
from mmcil.memory.codecs.base import Codec
from mmcil.registry import CODECS


class _PictureCodec(Codec):
    _max_side: ClassVar[int]

    def __init__(self, quality: int, **options: Any) -> None:
        require_quality(quality)
        self._options = dict(options, quality=quality)

    def encode(self, frames: np.ndarray) -> bytes:
        picture = np.concatenate(frames)
        if max(picture.shape) > self._max_side:
            raise UserError(
                f'{len(frames)} frames make a picture of {picture.shape[1]}x{len(picture)} pixels, '
                f'and {self.name} holds at most {self._max_side} a side. '
                'Store fewer or smaller frames, or choose another `memory.codec`.'
            )
        file = BytesIO()
        Image.fromarray(picture).save(file, self.name, **self._options)
        return file.getvalue()

    @classmethod
    def decode(cls, payload: bytes, shape: tuple[int, ...]) -> np.ndarray:
        count, height, width, _ = shape
        try:
            # One format alone: some of Pillow's others start programs.
            picture = Image.open(BytesIO(payload), formats=[cls.name.upper()])
            if picture.size != (width, count * height):
                raise ValueError(f'the picture is {picture.width}x{picture.height}')
            return np.array(picture).reshape(shape)
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f'it is no whole {cls.name} picture') from error


@CODECS.register_module()
class JPEGCodec(_PictureCodec):
    """JPEG, with colour at half the resolution.

    Args:
        quality: From 1 to 100.
    """

    name = 'jpeg'
    _max_side = 65500

    def __init__(self, quality: int = 75) -> None:
        super().__init__(quality, optimize=True)


@CODECS.register_module()
class WebPCodec(_PictureCodec):
    """Lossy WebP. It is smaller than JPEG for the same look, and slower to write.

    Args:
        quality: From 1 to 100.
    """

    name = 'webp'
    _max_side = 16383

    def __init__(self, quality: int = 75) -> None:
        super().__init__(quality)
