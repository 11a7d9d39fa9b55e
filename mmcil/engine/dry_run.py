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
        model(**model.data_preprocessor(batch, training=False), mode='tensor')
    except (AssertionError, RuntimeError, ValueError) as error:
        raise UserError(
            f'The pipeline of `{loader_key}` does not fit `model`: {error}. Change one of them.'
        ) from error
