import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.models.growing_layers import StoredSizes

# Brings the cosine with a name to the spread of the cosine with a class's mean.
# It was chosen for X-CLIP, on J-HMDB's training clips.
_WEIGHT = 2.2


class NameEvidence(StoredSizes):
    """How well a clip fits each class's name, which counts for less as the class gains clips.

    Attributes:
        directions: ``[classes, C]``, where each name points among the features.
        rows: The same without what all names share, and weighted.
    """

    directions: Tensor
    rows: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer('directions', torch.empty(0, channels))
        self.register_buffer('rows', torch.empty(0, channels))

    def append(self, directions: Tensor) -> None:
        self.directions = torch.cat([self.directions, directions.to(self.directions)])
        self.rows = torch.zeros_like(self.directions)

    def keep(self, labels: list[int]) -> None:
        self.directions, self.rows = self.directions[labels], self.rows[labels]

    def weigh(self, counts: Tensor, worth: float) -> None:
        """A name counts whole for a class without clips, and by half once it has ``worth``."""
        shares = torch.where(counts > 0, worth / (worth + counts), 1.0)
        own = self.directions - self.directions.mean(dim=0)
        self.rows = _WEIGHT * shares.to(own)[:, None] * normalize(own, eps=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return normalize(features) @ self.rows.T
