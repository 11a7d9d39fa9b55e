"""Layers that gain rows with each task."""

from typing import Any

import torch
from torch import Tensor, nn


class _GrowingRows(nn.Module):
    """Starts without rows. Loading a state dict resizes it."""

    bias: nn.Parameter | None

    def __init__(self, width: int, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, width))
        self.register_parameter('bias', nn.Parameter(torch.empty(0)) if bias else None)

    def append(self, rows: Tensor, bias: float = 0.0) -> None:
        """Add ``rows`` to the weights. The old ones keep their values."""
        self.weight = nn.Parameter(torch.cat([self.weight.detach(), rows.to(self.weight)]))
        if self.bias is not None:
            new = self.bias.new_full([len(rows)], bias)
            self.bias = nn.Parameter(torch.cat([self.bias.detach(), new]))

    def keep(self, rows: list[int]) -> None:
        """Drop all other rows."""
        for name, parameter in list(self.named_parameters()):
            setattr(self, name, nn.Parameter(parameter.detach()[rows]))

    def clear(self) -> None:
        self.keep([])

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        for name, parameter in list(self.named_parameters()):
            stored = state_dict.get(prefix + name)
            # An unchanged size keeps the parameter, which an optimizer may already hold.
            if stored is not None and len(stored) != len(parameter):
                resized = parameter.new_empty(len(stored), *parameter.shape[1:])
                setattr(self, name, nn.Parameter(resized))
        super()._load_from_state_dict(state_dict, prefix, *args)


class GrowingLinear(_GrowingRows):
    """A row for each output."""

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)


class GrowingEmbedding(_GrowingRows):
    """A row for each word."""

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight)


class StoredSizes(nn.Module):
    """Its own buffers take the sizes that a state dict has for them."""

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (stored := state_dict.get(prefix + name)) is not None:
                setattr(self, name, buffer.new_empty(len(stored), *buffer.shape[1:]))
        super()._load_from_state_dict(state_dict, prefix, *args)
