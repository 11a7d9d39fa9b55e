"""Frames by number, from a file or from elsewhere."""

import os
import re
from collections.abc import Iterable, Sequence
from math import ceil
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from mmcil.errors import UserError, some
from mmcil.video.identity import frames_in, is_frame_name
from mmcil.video.reader import VideoReader, VideoSource

#: A path, a file's bytes, a binary file object, or RGB frames as uint8 ``[T, H, W, 3]``.
Video = VideoSource | np.ndarray | Sequence[np.ndarray]


@runtime_checkable
class Frames(Protocol):
    """What ``VideoReader`` offers."""

    fps: float

    def __len__(self) -> int: ...

    def frames(self, numbers: Iterable[int]) -> list[np.ndarray]: ...

    def close(self) -> None: ...


class HeldFrames:
    """Frames that a program has in memory. An array does not say how fast it plays."""

    fps = 0.0

    def __init__(self, frames: Any) -> None:
        self._frames = [np.asarray(frame) for frame in frames]
        kinds = {(frame.shape, frame.dtype.name) for frame in self._frames}
        shape, dtype = min(kinds, default=((), 'nothing'))
        if len(kinds) != 1 or dtype != 'uint8' or shape[2:] != (3,) or not all(shape):
            found = (
                'frames of several kinds' if len(kinds) > 1 else f'{dtype} {[len(frames), *shape]}'
            )
            raise UserError(f'Frames must be RGB as uint8 [frames, height, width, 3], not {found}.')

    def __len__(self) -> int:
        return len(self._frames)

    def frames(self, numbers: Iterable[int]) -> list[np.ndarray]:
        # Copies, since some transforms work in place.
        return [self._frames[number].copy() for number in numbers]

    def close(self) -> None:
        pass


class FolderFrames:
    """A folder of numbered pictures. It plays at 25 a second, as it does in FFmpeg."""

    fps = 25.0

    def __init__(self, folder: Path) -> None:
        pictures = filter(lambda path: is_frame_name(path.name), frames_in(folder))
        self._paths = sorted(pictures, key=lambda path: [*map(int, re.findall(r'\d+', path.name))])
        if not self._paths:
            raise UserError(f'{folder} is a folder, and holds no numbered pictures.')
        if len(series := {re.sub(r'\d+', 'N', path.name) for path in self._paths}) > 1:
            raise UserError(f'{folder} holds several series of pictures: {some(sorted(series))}.')

    def __len__(self) -> int:
        return len(self._paths)

    def frames(self, numbers: Iterable[int]) -> list[np.ndarray]:
        frames = []
        for number in numbers:
            with VideoReader(self._paths[number]) as picture:
                frames += picture.frames([0])
            if frames[-1].shape != frames[0].shape:
                raise UserError(f'{self._paths[number]} is not of the size of the other frames.')
        return frames

    def close(self) -> None:
        pass


class Stretch:
    """The frames of ``video`` from ``start`` up to ``end``, in seconds, as a video of their own."""

    def __init__(self, video: Frames, start: float, end: float) -> None:
        self._video, self.fps = video, video.fps
        self._numbers = stretch_numbers(start, end, video.fps, len(video))

    def __len__(self) -> int:
        return len(self._numbers)

    def frames(self, numbers: Iterable[int]) -> list[np.ndarray]:
        return self._video.frames([self._numbers[number] for number in numbers])

    def close(self) -> None:
        self._video.close()


def stretch_numbers(start: float, end: float, fps: float, count: int) -> range:
    """The frames n with ``start <= n / fps < end``, or else the one on show at ``start``."""
    if not 0 <= start * fps < count or not start < end or not fps:
        length = f'lasts {count / fps:g} s' if fps else 'has no frame rate'
        raise UserError(f'The stretch from {start:g} to {end:g} s is not in a video that {length}.')
    # A time that was worked out from a frame's number must give that frame.
    first, stop = (min(ceil(time * fps - 1e-6), count) for time in (start, end))
    shown = min(int(start * fps + 1e-6), count - 1)
    return range(first, stop) or range(shown, shown + 1)


def is_frames(video: object) -> bool:
    """Whether it is one video's frames, as opposed to a file or to several videos."""
    if isinstance(video, list | tuple):
        return bool(video) and all(getattr(frame, 'ndim', 0) == 3 for frame in video)
    return hasattr(video, 'shape')


def open_frames(video: Any, stretch: tuple[float, float] | None = None) -> Frames:
    if stretch is not None:
        return Stretch(open_frames(video), *stretch)
    if isinstance(video, Frames):
        return video
    if is_frames(video):
        return HeldFrames(video)
    if isinstance(video, str | os.PathLike):
        path = os.path.expanduser(video)
        return FolderFrames(Path(path)) if os.path.isdir(path) else VideoReader(path)
    if isinstance(video, bytes | bytearray | memoryview) or _is_binary_file(video):
        return VideoReader(video)
    raise UserError(
        'A video is a path, bytes, a file opened in binary mode or an array of frames, '
        f'and not a {type(video).__name__}.'
    )


def _is_binary_file(video: Any) -> bool:
    return hasattr(video, 'read') and isinstance(video.read(0), bytes)
