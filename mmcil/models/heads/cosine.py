from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from mmcil.errors import require_amount
from mmcil.models.features import extract_features, labels_of
from mmcil.models.heads.base import IncrementalHead
from mmcil.models.nearest_mean import class_means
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

    def classify(self, features: Tensor) -> Tensor:
        return self.scale * normalize(features) @ normalize(self.fc_cls.weight).T

    def new_rows(self, context: TaskContext) -> Tensor:
        labels = context.task.new_labels
        if self.imprint:
            samples = [sample for sample in context.plain_samples if sample.label in labels]
            features = extract_features(context, samples, 'imprinting')
            rows = class_means(features, labels_of(samples) - labels[0], len(labels))
        else:
            rows = normalize(torch.randn(len(labels), self.in_channels))
        # A row's length sets how fast it turns, so new rows take the old ones' length.
        old_rows = self.fc_cls.weight.detach()
        return rows * old_rows.norm(dim=1).mean().item() if len(old_rows) else rows
