"""Finds out in the first seconds whether a pipeline and a model go together."""

import torch
from mmengine.dataset import pseudo_collate
from mmengine.model import BaseModel

from mmcil.errors import UserError, is_plugin_bug
from mmcil.runtime.console import warn
from mmcil.structures import Sample


@torch.no_grad()
def dry_run(model: BaseModel, sample: Sample, loader_key: str) -> None:
    """Run ``sample`` alone. In a larger batch, short clips could pass as one long clip."""
    batch = pseudo_collate([sample.load()])
    try:
        model.eval()
        data = model.data_preprocessor(batch, training=False)
        # Testing may take several views of a video.
        if loader_key != 'test_dataloader':
            _require_frames(getattr(model, 'backbone', None), data['inputs'])
            _warn_of_segments(getattr(model, 'backbone', None), data['inputs'], loader_key)
        model(**data, mode='tensor')
    except ImportError as error:
        if is_plugin_bug(error):
            raise
        raise UserError(f'`model` needs something that is not installed: {error}') from error
    except (AssertionError, RuntimeError, ValueError) as error:
        if is_plugin_bug(error):
            raise
        raise UserError(
            f'The pipeline of `{loader_key}` does not fit `model`: {error}. Change one of them.'
        ) from error


def _require_frames(backbone: object, inputs: torch.Tensor) -> None:
    """A backbone may name its ``clip_frames``, where twice as many would pass as two clips."""
    if (expected := getattr(backbone, 'clip_frames', None)) and inputs.shape[1] != expected:
        raise ValueError(f'it gives {inputs.shape[1]} frames, and the backbone takes {expected}')


def _warn_of_segments(backbone: object, inputs: torch.Tensor, loader_key: str) -> None:
    segments = getattr(backbone, 'num_segments', None)
    # Without a shift or a trend, it sees each frame alone.
    is_temporal = getattr(backbone, 'is_shift', True) and getattr(backbone, 'trend', True)
    if (
        segments
        and is_temporal
        and (frames := inputs.shape[1]) > segments
        and not frames % segments
    ):
        warn(
            f'the pipeline of `{loader_key}` gives {frames} frames, and the backbone has '
            f'`num_segments={segments}`, so a video is cut into {frames // segments} clips. '
            'Make `num_clips` and `num_segments` equal.'
        )
