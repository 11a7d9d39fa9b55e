from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.errors import UserError, require_amount, require_choice, require_count
from mmcil.models.heads.base import IncrementalHead
from mmcil.runtime.ranks import copy_from_main_rank


@dataclass(frozen=True)
class Balancing:
    """Class-balanced fine-tuning, with TCD's settings: the head alone learns from the memory.

    A task has many more videos of new classes than exemplars of old ones, which tilts the head.
    The memory has equally many of each. The backbone is fixed, so features are computed once.

    Attributes:
        imprint: First set every row, old and new, from its class's exemplars. Training turns rows
            away from what all features share, so a freshly imprinted row outscores a trained
            one, and a few exemplars cannot teach the head otherwise. ``epochs`` may then be 0.
    """

    epochs: int = 20
    lr: float = 0.005
    batch_size: int = 32
    imprint: bool = False

    def __post_init__(self) -> None:
        require_choice('imprint', self.imprint, True, False)
        require_count('epochs', self.epochs, minimum=0 if self.imprint else 1)
        require_amount('lr', self.lr)
        require_count('batch_size', self.batch_size)

    def check(self, head: IncrementalHead) -> None:
        if self.imprint and not hasattr(head, 'imprinted_rows'):
            raise UserError(
                f'`memory.balance.imprint` needs a head of cosines, not {type(head).__name__}.'
            )

    def fit(self, head: IncrementalHead, features: Tensor, labels: Tensor) -> None:
        """Train ``head`` on all exemplars' ``[N, C]`` features."""
        parameters = [parameter for parameter in head.parameters() if parameter.requires_grad]
        if not parameters:
            return
        if self.imprint:
            classes = [normalize(features[labels == label]) for label in range(head.num_classes)]
            with torch.no_grad():
                head.fc_cls.weight.copy_(head.imprinted_rows(classes))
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
