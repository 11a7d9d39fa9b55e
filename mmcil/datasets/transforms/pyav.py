"""The two steps by which a pipeline reads video with PyAV."""

from contextlib import closing
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from mmcil.datasets.transforms.ordered_decode import with_frames
from mmcil.datasets.video.frames import Frames, open_frames
from mmcil.errors import UserError
from mmcil.registry import TRANSFORMS


@TRANSFORMS.register_module()
class VideoInit(BaseTransform):
    """Opens a video in place of ``DecordInit``, without reading it into memory.

    ``filename`` is a path, a file's bytes, a binary file object or an array of frames. The step
    adds ``video_reader``, ``total_frames`` and ``avg_fps``.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        reader = open_frames(results['filename'])
        return dict(results, video_reader=reader, total_frames=len(reader), avg_fps=reader.fps)


@TRANSFORMS.register_module()
class VideoDecode(BaseTransform):
    """Decodes ``frame_inds`` to the upright RGB ``imgs`` that FFmpeg shows, and closes the file."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(reader := results.get('video_reader'), Frames):
            raise UserError('In a pipeline, mmcil.VideoDecode needs mmcil.VideoInit before it.')
        with closing(reader):
            return with_frames(results, reader.frames(np.ravel(results['frame_inds'])))
