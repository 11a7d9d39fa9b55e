"""How much the tasks so far depend on each weight."""

from collections.abc import Mapping
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmcil.errors import require_count
from mmcil.models.squared_gradients import add_squared_gradients, can_batch
from mmcil.runtime.draws import draw
from mmcil.runtime.ranks import sum_over_ranks
from mmcil.structures import Batch, Removal, TaskContext


class FisherInformation:
    """The diagonal of the empirical Fisher matrix (MCF-VC's Eq. 5), summed over tasks.

    A task's is the mean over its training samples of the squared gradient of each one's
    log-likelihood, in float32 and without dropout. A model that has ``log_likelihoods`` takes
    a batch at a time. Any other takes one sample at a time, through its own loss.

    Args:
        max_samples: Estimate it from at most this many samples of each task.

    Attributes:
        values: By parameter name. A layer that has grown since has more rows than its entry.
    """

    def __init__(self, max_samples: int | None = None) -> None:
        if max_samples is not None:
            require_count('max_samples', max_samples)
        self.max_samples = max_samples
        self.values: dict[str, Tensor] = {}

    def add_task(self, context: TaskContext) -> None:
        model, samples = context.model, context.plain_samples
        if self.max_samples is not None:
            samples = sorted(samples, key=lambda one: draw('fisher', one.key))[: self.max_samples]
        trainable = {name: one for name, one in model.named_parameters() if one.requires_grad}
        if not trainable:
            return
        totals = {parameter: torch.zeros_like(parameter) for parameter in trainable.values()}
        batched = hasattr(model, 'log_likelihoods') and can_batch(model)

        def add(batch: Batch) -> list[None]:
            batch = model.data_preprocessor(batch, training=False)
            if batched:
                add_squared_gradients(model, lambda: model.log_likelihoods(**batch), totals)
            else:
                _add_one_by_one(model, batch, totals)
            return [None] * len(batch['data_samples'])

        context.map_batches(add, samples, 'Fisher')
        for name, parameter in trainable.items():
            value = sum_over_ranks(totals[parameter]).cpu() / len(samples)
            if name in self.values:
                old_rows(value, self.values[name]).add_(self.values[name])
            self.values[name] = value

    def forget(self, removal: Removal) -> None:
        for name in [name for name in self.values if name.startswith('cls_head.fc_cls.')]:
            self.values[name] = self.values[name][removal.kept_labels]

    def state_dict(self) -> dict[str, Any]:
        return dict(fisher=dict(self.values))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.values = dict(state['fisher'])


def old_rows(tensor: Tensor, before: Tensor) -> Tensor:
    """The view of ``tensor`` that it had when it was of the size of ``before``."""
    return tensor if tensor.shape == before.shape else tensor[: len(before)]


def _add_one_by_one(model: BaseModel, batch: Batch, totals: Mapping[Tensor, Tensor]) -> None:
    for inputs, data_sample in zip(batch['inputs'].split(1), batch['data_samples'], strict=True):
        if hasattr(model, 'log_likelihoods'):
            value = model.log_likelihoods(inputs, [data_sample]).sum()
        else:
            value, _ = model.parse_losses(model(inputs, [data_sample], mode='loss'))
        gradients = torch.autograd.grad(value, list(totals), allow_unused=True)
        for total, gradient in zip(totals.values(), gradients, strict=True):
            if gradient is not None:
                total.addcmul_(gradient, gradient)
