"""From features to what a closed-form head is solved from, and to the choice of its settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from mmcil.frozen.bank import CHUNK_ROWS, FOLDS, Bank
from mmcil.frozen.calibration import MIN_VIDEOS, likeliest_scale

Settings = Mapping[str, float]
#: Maps float32 features to those that the statistics are taken of.
Expand = Callable[[Tensor], Tensor]
#: Gives some held-out videos' ``[N, classes]`` evidence, under any settings.
Trial = Callable[[Settings], Tensor]

# More would take time, and hardly sharpen the choice.
_MAX_SCORED_A_FOLD = 1000
# A smaller gain in log-loss may be rounding, which must not choose the settings.
_LEAST_GAIN = 1e-4
_MAX_SUSPECTS = 500


class Whitening(NamedTuple):
    """Multiplies by ``floor``, and along each of ``axes`` also by its share in ``shares``."""

    axes: Tensor
    shares: Tensor
    floor: float = 1.0

    def __call__(self, features: Tensor) -> Tensor:
        return self.floor * (features + (features @ self.axes.T * (self.shares - 1)) @ self.axes)


class ClassSummary(NamedTuple):
    """All that a closed-form head needs of the videos.

    Attributes:
        counts: Each class's videos, ``[K]``.
        means: ``[K, C]``, and 0 for a class without videos.
        variances: The eigenvalues of the covariance within classes, ``[R]``. With fewer videos
            than channels the others are 0, and are left out.
        axes: Their eigenvectors, ``[R, C]``.
        motion: The same of the channels of motion, for a head that keeps them apart.
    """

    counts: Tensor
    means: Tensor
    variances: Tensor
    axes: Tensor
    motion: 'ClassSummary | None' = None

    @property
    def centre(self) -> Tensor:
        """The mean of the classes' means, in which a large class counts as a small one does."""
        return self.means.sum(dim=0) / self.counts.count_nonzero().clamp_min(1)

    def whitening(self, shrinkage: float) -> Whitening:
        """For a covariance that is drawn towards a multiple of the identity."""
        typical = self.variances.sum().item() / self.means.shape[1]
        # Classes of one video each have no spread to measure by.
        least = shrinkage * (typical or self.means.square().mean().item() or 1.0)
        shares = ((1 - shrinkage) * self.variances / least + 1).rsqrt()
        return Whitening(self.axes, shares, least**-0.5)


@dataclass(frozen=True)
class Moments:
    """Sums up any number of features, in float64. Videos can be added and taken away.

    Attributes:
        counts: ``[K]``.
        means: ``[K, C]``.
        scatter: ``[C, C]``, the sum of the outer products of all features less their class's mean.
    """

    counts: Tensor
    means: Tensor
    scatter: Tensor

    @classmethod
    def of(cls, bank: Bank, classes: int, expand: Expand) -> 'Moments':
        chunks = list(
            zip(bank.features.split(CHUNK_ROWS), bank.labels.split(CHUNK_ROWS), strict=True)
        )
        counts, width = bank.labels.bincount(minlength=classes), _width(bank, expand)
        means = torch.zeros(classes, width, dtype=torch.float64)
        for features, labels in chunks:
            means.index_add_(0, labels, expand(features.float()).double())
        means /= counts.clamp_min(1)[:, None]
        scatter, rounded = means.new_zeros(width, width), means.float()
        for features, labels in chunks:
            spread = expand(features.float()) - rounded[labels]
            scatter += spread.T @ spread
        return cls(counts, means, scatter)

    def __add__(self, other: 'Moments') -> 'Moments':
        """As if the videos of both had been seen at once (Chan, Golub and LeVeque, 1979)."""
        classes = max(len(self.counts), len(other.counts))
        ours, theirs = self.grown(classes), other.grown(classes)
        counts, steps = ours.counts + theirs.counts, theirs.means - ours.means
        has_videos = (counts > 0)[:, None]
        shares = (theirs.counts.double() / counts.clamp_min(1))[:, None] * has_videos
        between = (steps * ours.counts[:, None] * shares).T @ steps
        means = (ours.means + steps * shares) * has_videos
        return Moments(counts, means, ours.scatter + theirs.scatter + between)

    def __sub__(self, other: 'Moments') -> 'Moments':
        return self + Moments(-other.counts, other.means, -other.scatter)

    def grown(self, classes: int) -> 'Moments':
        missing = classes - len(self.counts)
        return Moments(
            pad(self.counts, (0, missing)), pad(self.means, (0, 0, 0, missing)), self.scatter
        )

    def keep(self, labels: list[int]) -> 'Moments':
        """Drop the other classes' means. Their share of the scatter cannot be told apart."""
        return Moments(self.counts[labels], self.means[labels], self.scatter)

    def of_channels(self, channels: slice) -> 'Moments':
        return Moments(self.counts, self.means[:, channels], self.scatter[channels, channels])

    def summary(self) -> ClassSummary:
        freedom = int(self.counts.sum() - self.counts.count_nonzero())
        variances, axes = torch.linalg.eigh(self.scatter.float() * (1 / freedom if freedom else 0))
        return ClassSummary(self.counts, self.means.float(), variances.clamp_min(0), axes.T)

    def pack(self, has_covariance: bool = True) -> dict[str, Tensor]:
        """In 32 bits, with the scatter's upper triangle row by row, or with its trace alone."""
        scatter = self.scatter[_upper(self.means)] if has_covariance else self.scatter.trace()[None]
        return dict(counts=self.counts.int(), means=self.means.float(), scatter=scatter.float())

    @classmethod
    def unpack(cls, packed: Mapping[str, Tensor]) -> 'Moments':
        means, values = packed['means'].double(), packed['scatter'].double()
        scatter = torch.eye(means.shape[1], dtype=torch.float64)
        if len(values) == 1:
            scatter *= values / len(scatter)
        else:
            upper = scatter.masked_scatter(_upper(means), values)
            scatter = upper + upper.triu(1).T
        return cls(packed['counts'].long(), means, scatter)


def _upper(means: Tensor) -> Tensor:
    return torch.ones(means.shape[1], means.shape[1], dtype=torch.bool).triu()


def _width(bank: Bank, expand: Expand) -> int:
    return expand(bank.features[:0].float()).shape[1]


class Videos:
    """The videos that a head is solved from: those of a bank, and others that are summed up.

    The last ``motion_channels`` get a summary of their own.
    """

    def __init__(
        self,
        bank: Bank,
        sums: Moments | None,
        classes: int,
        expand: Expand,
        motion_channels: int = 0,
    ) -> None:
        self._motion: Videos | None = None
        if motion_channels:
            looks, moves = slice(-motion_channels), slice(-motion_channels, None)
            own_sums = sums and sums.of_channels(moves)
            self._motion = Videos(bank, own_sums, classes, itemgetter((..., moves)))
            sums, expand = sums and sums.of_channels(looks), itemgetter((..., looks))
        self._bank, self._classes, self._expand = bank, classes, expand
        self._summed = torch.zeros(classes) if sums is None else sums.grown(classes).counts
        self._whole: Moments | None = None
        if sums is not None or len(bank) > _width(bank, expand):
            own = Moments.of(bank, classes, expand)
            self._whole = own if sums is None else sums + own

    def summary(self, left_out: Sequence[int] = ()) -> ClassSummary:
        """Of all videos but these rows of the bank."""
        motion = self._motion.summary(left_out) if self._motion else None
        if self._whole is None:
            rows = sorted(set(range(len(self._bank))).difference(left_out))
            return self._summary_of_few(self._bank[rows])._replace(motion=motion)
        moments = self._whole
        if left_out:
            moments -= Moments.of(self._bank[list(left_out)], self._classes, self._expand)
        return moments.summary()._replace(motion=motion)

    def cross_validate(
        self, trial_of: Callable[[ClassSummary, Tensor], Trial], *rounds: Sequence[Settings]
    ) -> tuple[Settings, Tensor, list[int]]:
        """The best settings; and under them, held-out videos' evidence, and their rows in the bank.

        Args:
            trial_of: Is given a summary, and the features of some videos that it lacks.
            rounds: Each one's best candidate joins the settings that are chosen so far. Its first
                stands until the videos speak against it.
        """
        folds = self._bank.folds(self._summed > 0)
        trials, scored = [], []
        for fold in range(FOLDS):
            if rows := (folds == fold).nonzero().flatten().tolist():
                some = rows[:_MAX_SCORED_A_FOLD]
                trials.append(trial_of(self.summary(rows), self._bank.features[some].float()))
                scored += some
        labels = self._bank.labels[scored]
        chosen: Settings = {name: value for own in rounds for name, value in own[0].items()}
        if len(labels) < MIN_VIDEOS:
            return chosen, torch.empty(0, self._classes), []

        def evidence(settings: Settings) -> Tensor:
            return torch.cat([trial(settings) for trial in trials])

        for own in rounds:
            candidates = [{**chosen, **candidate} for candidate in own]
            chosen = candidates[choose(candidates, evidence, labels)]
        return chosen, evidence(chosen), scored

    def _summary_of_few(self, bank: Bank) -> ClassSummary:
        """By the videos' products with each other, which are fewer than the channels'."""
        features, counts = (
            self._expand(bank.features.float()).double(),
            bank.labels.bincount(minlength=self._classes),
        )
        means = features.new_zeros(self._classes, features.shape[1])
        means = means.index_add(0, bank.labels, features) / counts.clamp_min(1)[:, None]
        spread = features - means[bank.labels]
        squares, mixtures = torch.linalg.eigh(spread @ spread.T)
        is_real = squares > 1e-10 * squares.sum()
        if not is_real.any():  # One idle axis, since ONNX cannot multiply empty matrices.
            return ClassSummary(
                counts, means.float(), torch.zeros(1), torch.zeros_like(means[:1]).float()
            )
        axes = (mixtures[:, is_real] * squares[is_real].rsqrt()).T @ spread
        variances = squares[is_real] / (counts.sum() - counts.count_nonzero())
        return ClassSummary(counts, means.float(), variances.float(), axes.float())


#: A video and its label, the class that it looks like, and the probabilities of the two.
Suspect = tuple[str, int, int, float, float]


def suspects_among(videos: Sequence[str], labels: Tensor, logits: Tensor) -> list[Suspect]:
    """Those that a head which never saw them gets wrong, the least likely label first."""
    chances = logits.double().softmax(dim=1)
    own, (best, answers) = chances[torch.arange(len(labels)), labels], chances.max(dim=1)
    rows = [row for row in own.argsort(stable=True).tolist() if best[row] > own[row]]
    return [
        (videos[row], int(labels[row]), int(answers[row]), float(own[row]), float(best[row]))
        for row in rows[:_MAX_SUSPECTS]
    ]


def choose(candidates: Sequence[Settings], evidence: Trial, labels: Tensor) -> int:
    """The candidate of the lowest log-loss, after each is charged the doubt in its lead.

    So a few videos do not overturn the first one, which is the default.
    """
    # A class with a name or one video is never the right answer here. If it competed, the
    # settings that silence it would win.
    classes, labels = labels.unique(return_inverse=True)

    def losses_under(settings: Settings) -> Tensor:
        found = evidence(settings)[:, classes]
        return cross_entropy(likeliest_scale(found, labels) * found, labels, reduction='none')

    losses = torch.stack(list(map(losses_under, candidates)))
    # Every class weighs the same, or large ones would choose what serves them.
    shares = 1 / (labels.bincount()[labels] * len(classes))
    changes = losses - losses[0]
    means = changes @ shares
    bounds = means + 2 * ((changes - means[:, None]) * shares).norm(dim=1)
    return int((bounds <= bounds.min() + _LEAST_GAIN).nonzero()[0])
