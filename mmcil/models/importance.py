"""How much a task depends on each frame and channel of a layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mmcil.models.layer_outputs import layer_gradients
from mmcil.runtime.ranks import gather
from mmcil.structures import Batch, TaskContext


def time_channel_importance(context: TaskContext, layers: Sequence[str]) -> dict[str, Tensor]:
    """TCD's ``[T, C]`` maps: each video's loss's squared gradient, summed over space and videos.

    They are taken in float32, without augmentation or dropout, and divided by their means.
    """
    model = context.model
    totals: dict[str, Tensor] = {}

    def add(batch: Batch) -> list[None]:
        batch = model.data_preprocessor(batch, training=False)
        size = len(batch['data_samples'])

        def summed_loss() -> Tensor:
            return size * model.parse_losses(model(**batch, mode='loss'))[0]

        for layer, gradient in layer_gradients(model, layers, size, summed_loss).items():
            totals[layer] = totals.get(layer, 0) + gradient.square().sum(dim=(0, 3, 4))
        return [None] * size

    context.map_batches(add, context.plain_samples, 'importance')
    # A rank without videos does not know the shapes, and so cannot join in a sum.
    shares = [one for one in gather({name: one.cpu() for name, one in totals.items()}) if one]
    return {
        layer: _over_mean(torch.stack([one[layer] for one in shares]).sum(dim=0)).to(
            model.data_preprocessor.device
        )
        for layer in layers
    }


def _over_mean(total: Tensor) -> Tensor:
    """A hinged loss that every video satisfies has no gradient. Then all count alike."""
    return total / total.mean() if total.mean() > 0 else torch.ones_like(total)
