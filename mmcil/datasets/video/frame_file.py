"""One video's frames as JPEGs in one file: the frames, an index, and a trailer."""

import mmap
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from mmcil.errors import UserError
from mmcil.runtime.atomic import atomic_file

# Version 1 has this layout too, but its frames came from decord, and may be the wrong ones.
FORMAT_VERSION = 2
_MAGIC = b'mmcilfrm'
_ENTRY = struct.Struct('<QII')  # A frame's offset, size and CRC-32.
_TRAILER = struct.Struct('<QqdII8s')  # The stamp, frames a second, frames, version and magic.


class Stamp(NamedTuple):
    """Tells whether a video is still the one that was cached."""

    size: int
    mtime_ns: int


def write_frame_file(
    path: Path, stamp: Stamp, fps: float, frames: Iterable[np.ndarray], quality: int
) -> None:
    """``frames`` are RGB. They are written as they come, so a long video needs no memory."""
    index = []
    with atomic_file(path, shared=True) as file:
        for frame in frames:
            bgr = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
            jpeg = cv2.imencode('.jpg', bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
            index.append(_ENTRY.pack(file.tell(), len(jpeg), zlib.crc32(jpeg)))
            file.write(jpeg)
        file.write(b''.join(index) + _TRAILER.pack(*stamp, fps, len(index), FORMAT_VERSION, _MAGIC))


class FrameFile:
    """Mapped, so a clip reads only its own frames, from pages that all workers share."""

    def __init__(self, path: Path) -> None:
        """Raises ``ValueError`` if the file is cut short or of another version."""
        self.path = path
        with path.open('rb') as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        trailer = self._bytes[-_TRAILER.size :].rjust(_TRAILER.size)
        size, mtime_ns, self.fps, self.count, *kind = _TRAILER.unpack(trailer)
        self.stamp = Stamp(size, mtime_ns)
        self._index = len(self._bytes) - _TRAILER.size - self.count * _ENTRY.size
        if kind != [FORMAT_VERSION, _MAGIC] or self._index < 0:
            raise ValueError(f'{path} is not a whole frame file of version {FORMAT_VERSION}')

    def frame(self, number: int) -> np.ndarray:
        """As RGB."""
        place = self._index + range(self.count)[number] * _ENTRY.size
        offset, size, checksum = _ENTRY.unpack_from(self._bytes, place)
        jpeg = self._bytes[offset : offset + size]
        if not jpeg or zlib.crc32(jpeg) != checksum:
            raise UserError(f'{self.path} is damaged. Delete it, and it will be made again.')
        bgr = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        assert bgr is not None
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB, dst=bgr)
