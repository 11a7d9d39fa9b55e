"""Finds out in the first seconds whether a pipeline and a model go together."""

import torch
from mmengine.dataset import pseudo_collate
from mmengine.model import BaseModel

from mmcil.errors import UserError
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
        model(**data, mode='tensor')
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f'The pipeline of `{loader_key}` does not fit `model`: {error}. Change one of them.'
        ) from error


def _require_frames(backbone: object, inputs: torch.Tensor) -> None:
    """A backbone may name its ``clip_frames``, where twice as many would pass as two clips."""
    if (expected := getattr(backbone, 'clip_frames', None)) and inputs.shape[1] != expected:
        raise ValueError(f'it gives {inputs.shape[1]} frames, and the backbone takes {expected}')
