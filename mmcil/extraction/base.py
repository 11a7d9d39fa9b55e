from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmcil.errors import require_count


class Extractor(nn.Module, ABC):
    """Makes one stream of features: a row for each of some evenly spaced clips of a video.

    Args:
        rows: Clips in a video.
        clip_len: Frames in a clip.
        frame_interval: The step between them.
        short_side: Frames are resized to this, in pixels.
        crop_size: Height and width of the centre crop.
        mean: Of the red, green and blue values, from 0 to 255.
        std: Likewise.
        interpolation: How frames are resized, by MMCV's name for it.

    Attributes:
        pipeline: MMAction2 transforms that load what ``forward`` takes.
        digest: Of its weights, if its constructor takes one to check them by.
    """

    digest: str | None = None
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        rows: int,
        clip_len: int,
        frame_interval: int,
        short_side: int,
        crop_size: tuple[int, int],
        mean: Sequence[float],
        std: Sequence[float],
        interpolation: str = 'bilinear',
    ) -> None:
        require_count('rows', rows)
        require_count('clip_len', clip_len)
        require_count('frame_interval', frame_interval)
        super().__init__()
        self.register_buffer('mean', torch.tensor(mean).view(3, 1, 1, 1), persistent=False)
        self.register_buffer('std', torch.tensor(std).view(3, 1, 1, 1), persistent=False)
        self.pipeline: list[dict[str, Any]] = [
            dict(type='mmcil.VideoInit'),
            dict(
                type='SampleFrames',
                clip_len=clip_len,
                frame_interval=frame_interval,
                num_clips=rows,
                out_of_bound_opt='repeat_last',
                test_mode=True,
            ),
            dict(type='mmcil.VideoDecode'),
            dict(type='Resize', scale=(-1, short_side), interpolation=interpolation),
            dict(type='CenterCrop', crop_size=crop_size[::-1]),
            dict(type='FormatShape', input_format='NCTHW'),
            dict(type='PackActionInputs'),
        ]

    def forward(self, clips: Tensor) -> Tensor:
        """Map one video's ``[rows, 3, clip_len, H, W]`` pixels to ``[rows, D]``."""
        return self.encode((clips.to(self.mean.device) - self.mean) / self.std)

    @abstractmethod
    def encode(self, clips: Tensor) -> Tensor:
        """The same, for normalised clips."""
