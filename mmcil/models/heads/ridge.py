from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from mmcil.errors import require_count
from mmcil.models.growing_layers import GrowingLinear
from mmcil.models.heads.closed_form import ClassSummary, ClosedFormHead
from mmcil.registry import MODELS

# Its covariance is decomposed once for each fold, in a time that grows with the cube.
MAX_RANDOM_FEATURES = 20_000


@MODELS.register_module()
class RidgeHead(ClosedFormHead):
    """Ridge regression onto one-hot labels, in which every class weighs the same.

    Args:
        in_channels: Channels of the backbone's output.
        random_features: Regress on so many random ReLU features, as RanPAC does (McDonnell et al.,
            NeurIPS 2023). With 0 it regresses on the backbone's own.
        kwargs: As for ``ClosedFormHead``. A ``shrinkage`` of s is a penalty of s / (1 - s) times
            the mean variance within classes, and so must be below 1.
    """

    projection: Tensor

    def __init__(self, in_channels: int, random_features: int = 0, **kwargs: Any) -> None:
        require_count('random_features', random_features, minimum=0)
        if random_features > MAX_RANDOM_FEATURES:
            raise ValueError(f'`random_features` is over the limit of {MAX_RANDOM_FEATURES:,}.')
        if kwargs.get('shrinkage') == 1:
            raise ValueError('`shrinkage` must be below 1.')
        super().__init__(in_channels, bias=True, **kwargs)
        self.fc_cls = GrowingLinear(random_features or in_channels, bias=True)
        # NumPy promises that this generator never changes, so no checkpoint need hold the matrix.
        drawn = np.random.RandomState(0).randn(in_channels, random_features) / in_channels**0.5
        self.register_buffer('projection', torch.tensor(drawn).float(), persistent=False)

    def expand(self, features: Tensor) -> Tensor:
        if not self.projection.numel():
            return features
        return (features @ self.projection.to(features.device)).relu()

    def solve_rows(self, summary: ClassSummary, **settings: float) -> None:
        """By Woodbury's identity, which leaves a system as small as the number of classes."""
        shrinkage, is_taught = settings['shrinkage'], summary.counts > 0
        whitening = summary.whitening(shrinkage) * (1 - shrinkage) ** 0.5
        means = ((summary.means - summary.centre) @ whitening * is_taught[:, None]).double()
        system = means @ means.T + max(int(is_taught.sum()), 1) * torch.eye(len(means))
        rows = torch.linalg.solve(system, means).float() @ whitening.T
        self.fc_cls.weight.copy_(rows)
        assert self.fc_cls.bias is not None
        self.fc_cls.bias.copy_(-rows @ summary.centre)

    def clip_evidence(self, features: Tensor, rows: Tensor) -> Tensor:
        return linear(self.expand(features), rows, self.fc_cls.bias)
