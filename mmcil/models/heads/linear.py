from typing import Any

import torch
from torch import Tensor

from mmcil.errors import require_amount
from mmcil.models.heads.base import IncrementalHead
from mmcil.registry import MODELS
from mmcil.structures import TaskContext


@MODELS.register_module()
class LinearHead(IncrementalHead):
    """A fully connected classifier, with the same weights as MMAction2's TSM and I3D heads.

    Args:
        in_channels: Channels of the backbone's output.
        init_std: Deviation of a new row's random weights.
        kwargs: As for ``IncrementalHead``.
    """

    def __init__(self, in_channels: int, init_std: float = 0.001, **kwargs: Any) -> None:
        require_amount('init_std', init_std)
        super().__init__(in_channels, bias=True, **kwargs)
        self.init_std = init_std

    def classify(self, features: Tensor) -> Tensor:
        return self.fc_cls(features)

    def new_rows(self, context: TaskContext) -> Tensor:
        return self.init_std * torch.randn(len(context.task.new_classes), self.in_channels)
