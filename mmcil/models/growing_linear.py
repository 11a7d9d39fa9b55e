from typing import Any

import torch
from torch import Tensor, nn


class GrowingLinear(nn.Module):
    """A linear layer that starts without outputs. Loading a state dict resizes it."""

    bias: nn.Parameter | None

    def __init__(self, in_features: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(0, in_features))
        self.register_parameter('bias', nn.Parameter(torch.empty(0)) if bias else None)

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)

    def append(self, rows: Tensor) -> None:
        """Add outputs with the weights ``rows`` and no bias. Old outputs keep their values."""
        self.weight = nn.Parameter(torch.cat([self.weight.detach(), rows.to(self.weight)]))
        if self.bias is not None:
            self.bias = nn.Parameter(
                torch.cat([self.bias.detach(), self.bias.new_zeros(len(rows))])
            )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        for name, parameter in list(self.named_parameters()):
            stored = state_dict.get(prefix + name)
            # An unchanged size keeps the parameter, which an optimizer may already hold.
            if stored is not None and len(stored) != len(parameter):
                resized = parameter.new_empty(len(stored), *parameter.shape[1:])
                setattr(self, name, nn.Parameter(resized))
        super()._load_from_state_dict(state_dict, prefix, *args)
