"""The features of single videos, by which a head is solved and validated."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize, pad

from mmcil.runtime.draws import draw

FOLDS = 5
#: Features are widened from float16 so many rows at a time, so that no second bank is ever held.
CHUNK_ROWS = 4096
# On J-HMDB, 1 in 100 pairs of a class's clips is this alike without being cut from one video.
_SAME_SOURCE_COSINE = 0.8
_PAIRS_AT_ONCE = 2**22
# Of the ridge that follows a drift, as a share of the new videos' mean squared spread.
_DRIFT_PENALTY = 1.0


@dataclass(frozen=True)
class Bank:
    """A row for each video. ``join`` sorts them by identity, so their arrival leaves no trace.

    Attributes:
        videos: Each one's identity.
        sources: The recording that its name says it was cut from, or ``''``.
        labels: Its class.
        features: ``[N, C]``, as float16.
    """

    videos: list[str]
    sources: list[str]
    labels: Tensor
    features: Tensor

    @classmethod
    def empty(cls) -> 'Bank':
        return cls([], [], torch.empty(0, dtype=torch.long), torch.empty(0, 0).half())

    def __len__(self) -> int:
        return len(self.videos)

    def __getitem__(self, rows: list[int]) -> 'Bank':
        if rows == list(range(len(self))):
            return self
        videos, sources = ([names[row] for row in rows] for names in (self.videos, self.sources))
        return Bank(videos, sources, self.labels[rows], self.features[rows])

    def join(self, other: 'Bank') -> 'Bank':
        """The videos of both, and each once under a label."""
        videos, labels = self.videos + other.videos, torch.cat([self.labels, other.labels])
        last_rows = {
            pair: row for row, pair in enumerate(zip(videos, labels.tolist(), strict=True))
        }
        rows = [row for _, row in sorted(last_rows.items())]
        order = torch.tensor(rows, dtype=torch.long)
        if len(self):
            # Straight into place: concatenating first would hold a large bank three times.
            is_new = order >= len(self)
            features = self.features[order.masked_fill(is_new, 0)]
            if len(other):
                features[is_new] = other.features[order[is_new] - len(self)]
        else:
            features = other.features[order]
        sources = self.sources + other.sources
        names = ([column[row] for row in rows] for column in (videos, sources))
        return Bank(next(names), next(names), labels[order], features)

    def without(self, videos: Collection[str]) -> 'Bank':
        return self[[row for row, video in enumerate(self.videos) if video not in videos]]

    def relabel(self, kept_labels: Sequence[int]) -> 'Bank':
        """Only these classes, each of which gets its place in the list as its label."""
        places = {old: new for new, old in enumerate(kept_labels)}
        kept = self[[row for row, label in enumerate(self.labels.tolist()) if label in places]]
        labels = [places[label] for label in kept.labels.tolist()]
        return replace(kept, labels=torch.tensor(labels, dtype=torch.long))

    def follow_drift(self, before: Tensor, after: Tensor) -> 'Bank':
        """Where the features would lie under an encoder that has trained on other videos.

        Those videos' drift is regressed on their features, as in Gomez-Villa et al. (ECCV 2024).

        Args:
            before: ``[N, C]``, the new videos under the encoder that gave this bank.
            after: ``[N, C]``, the same videos under the trained one.
        """
        centre, drift = before.double().mean(dim=0), (after - before).double()
        known, stored = before - centre, self.features.float()
        covariance = known.T @ known
        penalty = _DRIFT_PENALTY * covariance.trace().item() / len(known) or 1.0
        covariance += penalty * torch.eye(len(covariance))
        slopes = torch.linalg.solve(covariance, known.T @ drift)
        moved = stored + drift.mean(dim=0) + (stored - centre) @ slopes
        return replace(self, features=moved.half())

    def split(self, per_class: int) -> tuple['Bank', 'Bank']:
        """Up to so many of each class, and the rest. The clips of one source stay together."""
        kept: list[int] = []
        for rows in self._rows_by_class().values():
            clips = defaultdict(list)
            for row in rows:
                clips[self._source(row)].append(row)
            room = per_class
            for source in sorted(clips, key=draw):
                if len(clips[source]) <= room:
                    kept += clips[source]
                    room -= len(clips[source])
        return self[sorted(kept)], self[sorted(set(range(len(self))).difference(kept))]

    def folds(self, has_more: Tensor) -> Tensor:
        """Each video's fold, or -1 where its class would be left without a video.

        Clips that are cut from one video share a fold, or the head would seem surer than it is.
        ``has_more`` says, by label, whether a class has videos besides these.
        """
        chunks = self.features.split(CHUNK_ROWS)
        centre = sum(chunk.float().sum(dim=0) for chunk in chunks) / max(len(self), 1)
        folds, traits = torch.full_like(self.labels, -1), torch.empty(0, self.features.shape[1])
        for label, rows in self._rows_by_class().items():
            numbers: dict[str, int] = {}
            by_name = np.array(
                [numbers.setdefault(self._source(row), len(numbers)) for row in rows]
            )
            features = self.features[rows].float() - centre
            groups = _join_lookalikes(by_name, normalize(features))
            if not groups.any():  # All of a class may look alike, as under a fixed camera.
                groups = by_name
            if 0 < groups.max() < FOLDS:
                groups, traits = _match_folds(groups, features, traits)
            if groups.any() or has_more[label]:
                folds[rows] = torch.from_numpy(groups).long() % FOLDS
        return folds

    def _source(self, row: int) -> str:
        return self.sources[row] or self.videos[row]

    def _rows_by_class(self) -> dict[int, list[int]]:
        rows = defaultdict(list)
        for row, label in enumerate(self.labels.tolist()):
            rows[label].append(row)
        return rows


def _join_lookalikes(groups: np.ndarray, units: Tensor) -> np.ndarray:
    """``groups``, numbered from 0, once those with two like unit vectors have become one."""
    step = max(_PAIRS_AT_ONCE // len(units), 1)
    for start in range(0, len(units), step):
        rows, others = (
            (units[start : start + step] @ units.T > _SAME_SOURCE_COSINE).numpy().nonzero()
        )
        pairs = np.ones(len(rows), dtype=bool), (groups[start + rows], groups[others])
        groups = connected_components(coo_matrix(pairs, (len(units),) * 2), directed=False)[1][
            groups
        ]
    return np.unique(groups, return_inverse=True)[1]


def _match_folds(groups: np.ndarray, features: Tensor, traits: Tensor) -> tuple[np.ndarray, Tensor]:
    """Each video's fold, in a class of few groups, and ``traits`` with this class's added.

    Where a few people act every class, each must be held out of all classes at once. Otherwise a
    clip looks like every class that still has its person, and unlike its own. So a group goes to
    the fold whose groups differ from their classes as it does. ``traits`` sums those differences.
    """
    means = torch.stack([features[groups == one].mean(dim=0) for one in range(groups.max() + 1)])
    own = normalize(means - means.mean(dim=0))
    traits = pad(traits, (0, 0, 0, max(len(own) - len(traits), 0)))
    _, folds = linear_sum_assignment(own @ traits.T, maximize=True)
    return folds[groups], traits.index_add(0, torch.from_numpy(folds), own)
