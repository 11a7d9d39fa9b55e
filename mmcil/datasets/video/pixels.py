"""From decoded pictures to upright RGB arrays."""

import av
import numpy as np
from av.video.reformatter import VideoReformatter


class Pixels:
    """Gives each picture the size and the turn of a video's ``first``, as FFmpeg does."""

    def __init__(self, first: av.VideoFrame) -> None:
        self._width, self._height = first.width, first.height
        self._reformatter = VideoReformatter()
        # A stored pixel (x, y) is shown at (a x + c y, b x + d y). Phones turn, and some mirror.
        a, b, c, d = 1, 0, 0, 1
        if (matrix := first.side_data.get('DISPLAYMATRIX')) is not None:
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        self._swaps_axes = abs(b) > abs(a)
        down, right = (b, c) if self._swaps_axes else (d, a)
        self._steps = (-1 if down < 0 else 1), (-1 if right < 0 else 1)
        self.is_mirrored = a * d < b * c
        self.is_turned = self._swaps_axes or self._steps != (1, 1)

    def of(self, picture: av.VideoFrame) -> np.ndarray:
        """A new array of uint8, ``[height, width, 3]``."""
        rgb = self._reformatter.reformat(
            picture, self._width, self._height, 'rgb24', interpolation='BICUBIC', threads=1
        ).to_ndarray()
        down, right = self._steps
        return (rgb.swapaxes(0, 1) if self._swaps_axes else rgb)[::down, ::right].copy()
