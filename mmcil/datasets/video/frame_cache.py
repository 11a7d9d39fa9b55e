"""Decodes each training video once, since a JPEG reads many times faster than a video seeks."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from mmaction.datasets.transforms import DecordDecode, DecordInit
from mmengine.dataset import Compose

from mmcil.datasets.transforms.ordered_decode import OrderedDecode, with_frames
from mmcil.datasets.transforms.pyav import VideoDecode, VideoInit
from mmcil.datasets.video.frame_file import FrameFile, Stamp, write_frame_file
from mmcil.datasets.video.reader import VideoReader
from mmcil.errors import require_count, require_path, require_quality


class FrameCache:
    """A folder with a file for each video, which runs and ranks may share.

    Its frames come from PyAV, whichever reader the pipeline names.
    Whoever finds a file missing, or older than its video's last change, makes it.

    Args:
        folder: Where the files go.
        quality: Of the JPEGs, from 1 to 100.
        short_side: Larger frames are shrunk to this. None keeps their size.
    """

    def __init__(self, folder: str, quality: int = 90, short_side: int | None = None) -> None:
        require_path('folder', folder)
        require_quality(quality)
        if short_side is not None:
            require_count('short_side', short_side)
        self.folder = Path(os.path.abspath(os.path.expanduser(folder)))
        self.quality = quality
        self.short_side = short_side

    def serve(self, pipeline: Compose) -> Compose:
        """A copy of ``pipeline`` that reads the cache where it would read the video."""
        swaps: dict[type, Any] = {
            **dict.fromkeys((DecordInit, VideoInit), self._init),
            **dict.fromkeys((DecordDecode, OrderedDecode, VideoDecode), _decode),
        }
        served = copy(pipeline)
        served.transforms = [swaps.get(type(one), one) for one in pipeline.transforms]
        if self._init not in served.transforms or _decode not in served.transforms:
            raise ValueError(
                'it needs a training pipeline with DecordInit or mmcil.VideoInit, '
                "and with that reader's decoding step."
            )
        return served

    def open(self, video: str) -> FrameFile:
        return self._current(video) or self._build(video)

    def missing(self, videos: Sequence[str]) -> list[str]:
        return [video for video in videos if self._current(video) is None]

    def _current(self, video: str) -> FrameFile | None:
        with suppress(OSError, ValueError):
            if (frames := FrameFile(self._path(video))).stamp == _stamp(video):
                return frames
        return None

    def _build(self, video: str) -> FrameFile:
        # Stamped first, so that a change during decoding is noticed afterwards.
        stamp, path = _stamp(video), self._path(video)
        with VideoReader(video) as reader:
            write_frame_file(path, stamp, reader.fps, self._frames(reader), self.quality)
        return FrameFile(path)

    def _frames(self, reader: VideoReader) -> Iterator[np.ndarray]:
        for frame in reader:
            if self.short_side is not None and min(frame.shape[:2]) > self.short_side:
                frame = mmcv.imrescale(frame, (np.inf, self.short_side), interpolation='area')
            yield frame

    def _path(self, video: str) -> Path:
        # By the video's real place, so that data roots which link to it share its file.
        identity = f'{os.path.realpath(video)} {self.quality} {self.short_side}'
        name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
        return self.folder / name[:2] / f'{name}.frames'

    def _init(self, results: dict[str, Any]) -> dict[str, Any]:
        frames = self.open(results['filename'])
        return dict(results, video_reader=frames, total_frames=frames.count, avg_fps=frames.fps)


def _decode(results: dict[str, Any]) -> dict[str, Any]:
    imgs = [results['video_reader'].frame(number) for number in np.ravel(results['frame_inds'])]
    return with_frames(results, imgs)


def _stamp(video: str) -> Stamp:
    status = os.stat(video)
    return Stamp(status.st_size, status.st_mtime_ns)
