"""Sums of squared per-sample gradients, from one backward pass over a whole batch.

A layer's weight gradient is a sum over rows of input times output gradient. Summing each
sample's rows apart gives that sample's gradient, at about the cost of the batch's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from mmcil.models.growing_layers import GrowingEmbedding, GrowingLinear
from mmcil.models.packed_rows import current_owners

_LAYERS = (nn.Linear, GrowingLinear, nn.LayerNorm, GrowingEmbedding)


class _Call(NamedTuple):
    inputs: Tensor  # [rows, width], or [rows] for an embedding
    output: Tensor
    owners: Tensor  # [rows]


def can_batch(model: nn.Module) -> bool:
    """Whether every trainable parameter is in a layer whose gradient is worked out here."""
    return all(type(layer) in _LAYERS for layer in _trainable_layers(model))


def add_squared_gradients(
    model: nn.Module, forward: Callable[[], Tensor], totals: Mapping[Tensor, Tensor]
) -> None:
    """Add to each parameter's entry in ``totals``. ``forward`` gives one number a sample."""
    calls: dict[nn.Module, list[_Call]] = defaultdict(list)

    def keep(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        owners = current_owners()
        if owners is None:
            owners = torch.arange(len(output), device=output.device)
        owners = owners.repeat_interleave(output.shape[1:-1].numel())
        calls[layer].append(_Call(inputs[0].detach().flatten(0, output.ndim - 2), output, owners))

    with ExitStack() as hooks:
        for layer in _trainable_layers(model):
            hooks.enter_context(layer.register_forward_hook(keep))
        values = forward()
    outputs = [call.output for layer_calls in calls.values() for call in layer_calls]
    gradients = iter(torch.autograd.grad(values.sum(), outputs, materialize_grads=True))

    for layer, layer_calls in calls.items():
        inputs = torch.cat([call.inputs for call in layer_calls])
        owners = torch.cat([call.owners for call in layer_calls])
        slopes = torch.cat([next(gradients).flatten(0, -2) for _ in layer_calls])
        if (bias := getattr(layer, 'bias', None)) is not None and bias in totals:
            totals[bias] += _sums(slopes, owners, len(values)).square().sum(dim=0)
        if (weight := layer.get_parameter('weight')) in totals:
            _add_weight(layer, inputs, slopes, owners, len(values), totals[weight])


def _add_weight(
    layer: nn.Module, inputs: Tensor, slopes: Tensor, owners: Tensor, samples: int, total: Tensor
) -> None:
    if isinstance(layer, GrowingEmbedding):
        pairs, pair_of_row = (inputs * samples + owners).unique(return_inverse=True)
        total.index_add_(0, pairs // samples, _sums(slopes, pair_of_row, len(pairs)).square())
    elif isinstance(layer, nn.LayerNorm):
        normalised = layer_norm(inputs, layer.normalized_shape, eps=layer.eps)
        total += _sums(slopes * normalised, owners, samples).square().sum(dim=0)
    else:
        order, counts = owners.argsort(stable=True), owners.bincount().tolist()
        for rows, slope in zip(
            inputs[order].split(counts), slopes[order].split(counts), strict=True
        ):
            gradient = slope.T @ rows
            total.addcmul_(gradient, gradient)


def _sums(rows: Tensor, groups: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, rows.shape[1]).index_add_(0, groups, rows)


def _trainable_layers(model: nn.Module) -> Iterator[nn.Module]:
    for layer in model.modules():
        if any(parameter.requires_grad for parameter in layer.parameters(recurse=False)):
            yield layer
