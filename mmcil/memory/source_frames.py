"""Loads a video twice: as the model's clip, and as another number of frames to condense from."""

from dataclasses import dataclass
from typing import Any

from mmaction.datasets import SampleFrames
from mmengine.dataset import Compose

from mmcil.errors import UserError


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
