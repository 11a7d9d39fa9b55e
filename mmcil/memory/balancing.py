from dataclasses import dataclass

import torch
from torch import Tensor

from mmcil.errors import UserError, require_amount, require_count
from mmcil.models.heads import IncrementalHead
from mmcil.runtime.ranks import copy_from_main_rank


@dataclass(frozen=True)
class Balancing:
    """Class-balanced fine-tuning, with TCD's settings: the head alone learns from the memory.

    A task has many more videos of new classes than exemplars of old ones, which tilts the head.
    The memory has equally many of each. The backbone is fixed, so features are computed once.
    """

    epochs: int = 20
    lr: float = 0.005
    batch_size: int = 32

    def __post_init__(self) -> None:
        require_count('epochs', self.epochs)
        require_amount('lr', self.lr)
        require_count('batch_size', self.batch_size)

    def fit(self, head: IncrementalHead, features: Tensor, labels: Tensor) -> None:
        """Train ``head`` on all exemplars' ``[N, C]`` features."""
        parameters = [parameter for parameter in head.parameters() if parameter.requires_grad]
        if not parameters:
            return
        features, labels = features.to(parameters[0].device), labels.to(parameters[0].device)
        optimizer = torch.optim.SGD(parameters, lr=self.lr, momentum=0.9)
        for _ in range(self.epochs):
            for rows in torch.randperm(len(labels)).split(self.batch_size):
                head.loss_cls(head.classify(features[rows]), labels[rows]).backward()
                optimizer.step()
                optimizer.zero_grad()
        # Every rank has done the same, but two GPUs need not round alike.
        copy_from_main_rank(parameters)
        if not all(parameter.isfinite().all() for parameter in parameters):
            raise UserError('Balancing diverged. Lower `memory.balance.lr`.')
