from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mmaction.datasets import SampleFrames
from mmengine.dataset import Compose

from mmcil.errors import UserError, config_key, require_count
from mmcil.memory.base import Condenser
from mmcil.memory.codecs import Codec
from mmcil.registry import CODECS, CONDENSERS, build_part
from mmcil.structures import Sample


class Recipe:
    """What is stored of a video. The settings are those of ``ExemplarBuffer``."""

    def __init__(
        self,
        condenser: Mapping[str, Any] | None,
        codec: Mapping[str, Any] | None,
        source_frames: int | None,
        previews: int,
    ) -> None:
        self.settings = (condenser, codec, source_frames, previews)
        with config_key('memory.condenser'):
            self.condenser: Condenser | None = None
            if condenser:
                self.condenser = build_part(condenser, CONDENSERS, Condenser)
        with config_key('memory.codec'):
            self.codec: Codec = build_part(codec or dict(type='mmcil.RawCodec'), CODECS, Codec)
            if not isinstance(getattr(self.codec, 'name', None), str):
                raise TypeError(f'{type(self.codec).__name__} needs a `name`.')
        require_count('previews', previews, minimum=0)
        if source_frames is not None:
            require_count('source_frames', source_frames)
        if self.condenser is None and (previews or source_frames):
            raise ValueError('`previews` and `source_frames` need a `condenser`.')
        self.source_frames, self.previews = source_frames, previews

    @property
    def is_collective(self) -> bool:
        """Whether all of a task's videos are condensed in one call."""
        return self.condenser is not None and self.condenser.clips_per_call is None

    def frames_stored(self, clip_length: int) -> int:
        if self.condenser is None:
            return clip_length
        with config_key('memory.condenser'):
            return self.condenser.frames_stored(self.source_frames or clip_length, clip_length)

    def view(self, video: Sample) -> Sample:
        """``video``, with all that the condenser gets of it."""
        if self.source_frames is None:
            return video
        return replace(video, pipeline=WithSourceFrames(video.pipeline, self.source_frames))


@dataclass(frozen=True)
class WithSourceFrames:
    """``pipeline``, whose data sample also gets ``source_frames``, ``[count, 3, H, W]``.

    They are the middles of ``count`` equal segments of the video, under the same transforms.
    """

    pipeline: Any
    count: int

    def __call__(self, info: dict[str, Any]) -> dict[str, Any]:
        steps = self.pipeline.transforms
        if not any(isinstance(step, SampleFrames) for step in steps):
            raise UserError('`memory.source_frames` needs SampleFrames in the validation pipeline.')
        sampling = SampleFrames(clip_len=1, num_clips=self.count, test_mode=True)
        other = Compose([sampling if isinstance(step, SampleFrames) else step for step in steps])
        frames = other(dict(info))['inputs']
        packed = self.pipeline(info)
        # A 3D network's pipeline gives [count, 3, 1, H, W].
        packed['data_samples'].source_frames = frames.reshape(self.count, -1, *frames.shape[-2:])
        return packed
