from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.models.heads.closed_form import ClassSummary, ClosedFormHead
from mmcil.registry import MODELS


@MODELS.register_module()
class WhitenedMeansHead(ClosedFormHead):
    """The cosine with each class's mean, after whitening by the covariance within classes.

    A distance, as in FeCAM (Goswami et al., NeurIPS 2023), would punish classes whose few videos
    give a noisy mean.

    Args:
        in_channels: Channels of the backbone's output.
        kwargs: As for ``ClosedFormHead``.
    """

    centre: Tensor
    whitening: Tensor

    def __init__(self, in_channels: int, **kwargs: Any) -> None:
        super().__init__(in_channels, bias=False, **kwargs)
        self.register_buffer('centre', torch.zeros(in_channels))
        self.register_buffer('whitening', torch.eye(in_channels))
        # The share of the classes' centre that is taken off. The whole of it suits videos that
        # all look alike. Half leaves a video of an unknown class less like any known one.
        self.choices['centring'] = (0.5, 1.0)

    def solve_rows(self, summary: ClassSummary, **settings: float) -> None:
        centre = settings['centring'] * summary.centre
        whitening = summary.whitening(settings['shrinkage'])
        rows = normalize((summary.means - centre) @ whitening)
        self.centre.copy_(centre)
        self.whitening.copy_(whitening)
        self.fc_cls.weight.copy_(rows * (summary.counts > 0)[:, None])

    def clip_evidence(self, features: Tensor, rows: Tensor) -> Tensor:
        return normalize((features - self.centre) @ self.whitening) @ normalize(rows).T
