from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot


class NearestMean(nn.Module):
    """iCaRL's nearest-mean-of-exemplars classifier (Rebuffi et al., CVPR 2017).

    Between unit vectors the nearest is the one with the highest cosine, which is the score.
    """

    means: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer('means', torch.empty(0, channels))

    @property
    def is_fitted(self) -> bool:
        return len(self.means) > 0

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> None:
        """Take the normalised mean of each class's normalised ``[N, C]`` features."""
        sums = one_hot(labels, num_classes).to(features).T @ normalize(features)
        self.means = normalize(sums).to(self.means)

    def clear(self) -> None:
        self.means = self.means.new_empty(0, self.means.shape[1])

    def forward(self, features: Tensor) -> Tensor:
        return normalize(features) @ self.means.T

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        # MMAction2's own heads store no means.
        stored = state_dict.setdefault(prefix + 'means', self.means[:0])
        self.means = self.means.new_empty(len(stored), self.means.shape[1])
        super()._load_from_state_dict(state_dict, prefix, *args)
