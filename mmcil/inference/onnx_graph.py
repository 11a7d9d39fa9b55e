"""A recognizer with its preprocessing, as one module that ONNX can express."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmcil.errors import UserError

_IDLE_STEPS = ('VideoInit', 'VideoDecode', 'PackActionInputs')
# Each view's place in the room that a crop leaves, in halves from the top and from the left.
_VIEWS = dict(CenterCrop=[(1, 1)], FiveCrop=[(0, 0), (0, 2), (2, 0), (2, 2), (1, 1)])


@dataclass(frozen=True)
class Preprocessing:
    """A test pipeline that takes one frame of each segment, scales it, and crops squares."""

    frames: int
    short_side: int
    interpolation: str
    crop: int
    views: list[tuple[int, int]]

    @classmethod
    def of(cls, steps: Sequence[Mapping[str, Any]]) -> 'Preprocessing':
        named = [dict(one, type=str(one['type']).rpartition('.')[2]) for one in steps]
        match [step for step in named if step['type'] not in _IDLE_STEPS]:
            case [
                {'type': 'SampleFrames', 'clip_len': 1, 'num_clips': int(frames), **sampling},
                {'type': 'Resize', 'scale': (-1, int(side)), **resizing},
                {'type': 'CenterCrop' | 'FiveCrop' as kind, 'crop_size': int(crop)},
                {'type': 'FormatShape', 'input_format': 'NCHW'},
            ] if {'frame_interval': 1, **sampling} == dict(
                frame_interval=1, test_mode=True
            ) and resizing in ({}, dict(interpolation='bilinear'), dict(interpolation='area')):
                method = resizing.get('interpolation', 'bilinear')
                return cls(frames, side, method, crop, _VIEWS[kind])
        raise UserError(
            'This test pipeline cannot be exported. It must have SampleFrames with `clip_len=1`, a '
            "bilinear or area Resize of the short side, CenterCrop or FiveCrop, and the 'NCHW' "
            'format. Set `test_dataloader.dataset.pipeline` with --cfg-options.'
        )


class WholeRecognizer(nn.Module):
    """Takes uint8 ``[frames, height, width, 3]`` of any size, and gives ``Outputs``."""

    def __init__(self, model: BaseModel, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model, self.preprocessing = model, preprocessing

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        views, head = self.views(frames), self.model.cls_head
        # The data preprocessor's own code branches on tensors, which no graph can.
        preprocessor = self.model.data_preprocessor
        views = views.flip(1) if preprocessor.to_rgb else views
        views = (views - getattr(preprocessor, 'mean', 0)) / getattr(preprocessor, 'std', 1)
        maps, arguments = self.model.extract_feat(views[None].contiguous(), test_mode=True)
        logits = head(maps, **arguments)
        scores = head.average_clip(logits, num_segs=logits.shape[0])[0]
        return (scores, *head.calibration(logits)) if head.calibration.is_fitted else (scores,)

    def views(self, frames: Tensor) -> Tensor:
        """``[views * frames, 3, crop, crop]``. Only the pixels inside the crops are worked out."""
        plan = self.preprocessing
        sizes = torch.stack([torch.scalar_tensor(frames.shape[axis]).double() for axis in (1, 2)])
        scaled = (sizes * plan.short_side / sizes.min() + 0.5).floor()
        resize = _bilinear if plan.interpolation == 'bilinear' else _area
        views = []
        for places in plan.views:
            view = frames
            for axis, place in enumerate(places):
                first = ((scaled[axis] - plan.crop) * place / 2).floor()
                pixels = first + torch.arange(plan.crop, dtype=torch.float64)
                view = resize(view, axis + 1, pixels, sizes[axis] / scaled[axis], sizes[axis])
            views.append(view.round().permute(0, 3, 1, 2))
        return torch.cat(views).reshape(-1, 3, plan.crop, plan.crop)


def _bilinear(frames: Tensor, axis: int, pixels: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """As OpenCV's, which does not smooth before it shrinks."""
    places = torch.minimum(((pixels + 0.5) * step - 0.5).clamp_min(0), size - 1)
    low, high = (
        frames.index_select(axis, one.long()).float() for one in (places, -(-places).floor())
    )
    shares = (places - places.floor()).float().reshape(-1, *[1] * (3 - axis))
    return low + (high - low) * shares


def _area(frames: Tensor, axis: int, pixels: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """Each pixel is the mean of what it covers."""
    sources = torch.arange(frames.shape[axis], dtype=torch.float64)[:, None]
    overlap = torch.minimum((pixels + 1) * step, sources + 1) - torch.maximum(
        pixels * step, sources
    )
    return (frames.float().movedim(axis, 3) @ (overlap.clamp_min(0) / step).float()).movedim(
        3, axis
    )
