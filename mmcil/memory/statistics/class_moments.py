"""The means of classes and the scatter within them, and the classifier that follows from both."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from mmcil.models.heads.closed_form import ClassSummary


@dataclass
class ClassMoments:
    """Sums up any number of ``[N, C]`` features, in float32.

    Attributes:
        counts: ``[K]``.
        means: ``[K, C]``.
        scatter: The sum of the outer products of all features less their class's mean: its
            upper triangle row by row, or with one number, its trace.
    """

    counts: Tensor
    means: Tensor
    scatter: Tensor

    @classmethod
    def empty(cls, channels: int, has_covariance: bool) -> 'ClassMoments':
        size = channels * (channels + 1) // 2 if has_covariance else 1
        return cls(torch.zeros(0, dtype=torch.int32), torch.zeros(0, channels), torch.zeros(size))

    @property
    def has_covariance(self) -> bool:
        return len(self.scatter) > 1

    @property
    def nbytes(self) -> int:
        return sum(one.nbytes for one in vars(self).values())

    def grow(self, classes: int) -> None:
        missing = max(classes - len(self.counts), 0)
        self.counts = pad(self.counts, (0, missing))
        self.means = pad(self.means, (0, 0, 0, missing))

    def keep(self, labels: list[int]) -> None:
        """Drop the other classes' means. Their share of the scatter cannot be told apart."""
        self.counts, self.means = self.counts[labels], self.means[labels]

    def add(self, label: int, features: Tensor) -> None:
        """The result is that of seeing the class's old and new features at once (Chan et al.)."""
        self.grow(label + 1)
        old, new = int(self.counts[label]), len(features)
        mean = features.double().mean(dim=0)
        step = mean - self.means[label]
        spread = torch.cat([features - mean, step[None] * (old * new / (old + new)) ** 0.5])
        self.scatter = (self.scatter + self._packed(spread)).float()
        self.means[label] += step * new / (old + new)
        self.counts[label] += new

    def summary_with(self, features: Tensor, labels: Tensor) -> ClassSummary:
        """Of all that it has summed up, and of some more videos. It stays as it is."""
        features, old = features.double(), self.counts.double()
        new = labels.bincount(minlength=len(old)).double()
        counts = old + new
        own = torch.zeros_like(self.means, dtype=torch.float64).index_add(0, labels, features)
        own /= new.clamp_min(1)[:, None]
        steps, shares = own - self.means, (new / counts.clamp_min(1))[:, None]
        spread = torch.cat([features - own[labels], steps * (old[:, None] * shares).sqrt()]).float()
        freedom = (counts.sum() - counts.count_nonzero()).clamp_min(1)
        variances, axes = torch.linalg.eigh(
            (self._unpacked().float() + spread.T @ spread) / freedom
        )
        means = (self.means + steps * shares).float()
        return ClassSummary(counts.long(), means, variances.clamp_min(0), axes)

    def discriminant(self, shrinkage: float) -> tuple[Tensor, Tensor]:
        """Weights and biases that pick the class mean of the highest cosine, after whitening.

        A distance, as in the textbook, would punish classes whose few videos give a noisy mean.
        """
        means = self.means.double()
        channels = means.shape[1]
        covariance = self._unpacked() / max(int(self.counts.sum()) - len(self.counts), 1)
        # Classes of one video each have no spread to measure by.
        variance = covariance.trace().item() / channels or 1.0
        shrunk = (1 - shrinkage) * covariance + shrinkage * variance * torch.eye(channels).double()
        centre = means.mean(dim=0)
        weights = torch.linalg.solve(shrunk, (means - centre).T).T
        lengths = (weights * (means - centre)).sum(dim=1, keepdim=True).clamp_min(1e-12).sqrt()
        return (weights / lengths).float(), -(weights / lengths @ centre).float()

    def _packed(self, spread: Tensor) -> Tensor:
        return (spread.T @ spread)[self._upper()] if self.has_covariance else spread.square().sum()

    def _unpacked(self) -> Tensor:
        identity = torch.eye(self.means.shape[1], dtype=torch.float64)
        if not self.has_covariance:
            return identity * self.scatter / len(identity)
        upper = identity.masked_scatter(self._upper(), self.scatter.double())
        return upper + upper.triu(1).T

    def _upper(self) -> Tensor:
        return torch.ones(self.means.shape[1], self.means.shape[1], dtype=torch.bool).triu()
