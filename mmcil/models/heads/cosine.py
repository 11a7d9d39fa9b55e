from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmcil.errors import require_amount
from mmcil.models.features import new_class_features
from mmcil.models.heads.base import IncrementalHead
from mmcil.registry import MODELS
from mmcil.structures import TaskContext


@MODELS.register_module()
class CosineHead(IncrementalHead):
    """Logits are scaled cosines, so a new class cannot win by the length of its row.

    Args:
        in_channels: Channels of the backbone's output.
        scale: The first value of the learned factor on the cosines.
        imprint: Start each new row at its class's mean feature, not at random.
        kwargs: As for ``IncrementalHead``.
    """

    def __init__(
        self, in_channels: int, scale: float = 16.0, imprint: bool = True, **kwargs: Any
    ) -> None:
        require_amount('scale', scale)
        super().__init__(in_channels, bias=False, **kwargs)
        self.scale = nn.Parameter(torch.tensor(float(scale)))
        self.imprint = imprint

    def cosines(self, features: Tensor) -> Tensor:
        return normalize(features) @ normalize(self.fc_cls.weight).T

    def classify(self, features: Tensor) -> Tensor:
        return self.scale * self.cosines(features)

    def new_rows(self, context: TaskContext) -> Tensor:
        if self.imprint:
            return self.imprinted_rows(new_class_features(context))
        rows = torch.randn(len(context.task.new_classes), self.in_channels)
        return at_length_of(rows, self.fc_cls.weight)

    def imprinted_rows(self, classes: Sequence[Tensor]) -> Tensor:
        """One row for each class's ``[N, C]`` unit features."""
        means = torch.stack([units.mean(dim=0) for units in classes])
        return at_length_of(means, self.fc_cls.weight)


def at_length_of(rows: Tensor, old_rows: Tensor) -> Tensor:
    """A row's length sets how fast it turns, so new rows take the old ones' mean length, or 1."""
    return normalize(rows) * (old_rows.detach().norm(dim=1).mean().item() if len(old_rows) else 1)
