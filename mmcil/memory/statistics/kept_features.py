"""The features of single videos, by which a head is validated and a video can be taken out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.datasets.preparation.splits import source_by_name
from mmcil.errors import UserError
from mmcil.runtime.draws import draw
from mmcil.structures import Sample

FOLDS = 5
# On J-HMDB, 1 in 100 pairs of a class's clips is this alike without being cut from one video.
_SAME_SOURCE_COSINE = 0.8


@dataclass(frozen=True)
class KeptFeatures:
    """A row for each video.

    Attributes:
        keys: Each one's path below its data root.
        sizes: Its bytes, which tell two videos of one name apart.
        labels: Its class.
        features: ``[N, C]``, as float16.
    """

    keys: list[str]
    sizes: Tensor
    labels: Tensor
    features: Tensor

    @classmethod
    def of(cls, videos: Sequence[Sample], features: Tensor, labels: Tensor) -> 'KeptFeatures':
        if not features.half().isfinite().all():
            raise UserError("The backbone's features are too large for float16. Check its weights.")
        sizes = torch.tensor([video.source_size() for video in videos], dtype=torch.long)
        return cls([video.key for video in videos], sizes, labels, features.half())

    def __getitem__(self, rows: list[int]) -> 'KeptFeatures':
        keys = [self.keys[row] for row in rows]
        return KeptFeatures(keys, self.sizes[rows], self.labels[rows], self.features[rows])

    def __add__(self, other: 'KeptFeatures') -> 'KeptFeatures':
        """Sorted by name, so that nothing depends on the order in which the videos came."""
        names = ('sizes', 'labels', 'features')
        tensors = (torch.cat([getattr(self, name), getattr(other, name)]) for name in names)
        both = KeptFeatures(self.keys + other.keys, *tensors)
        videos = list(zip(both.keys, both.sizes.tolist(), strict=True))
        return both[sorted(range(len(videos)), key=videos.__getitem__)]

    def split(self, per_class: int) -> tuple['KeptFeatures', 'KeptFeatures']:
        """Up to so many of each class, and the rest. The clips of one source stay together."""
        kept: list[int] = []
        for rows in self._rows_by_class():
            sources = defaultdict(list)
            for row in rows:
                sources[source_by_name(self.keys[row])].append(row)
            room = per_class
            for name in sorted(sources, key=draw):
                if len(sources[name]) <= room:
                    kept += sources[name]
                    room -= len(sources[name])
        return self[sorted(kept)], self[sorted(set(range(len(self.keys))).difference(kept))]

    def folds(self, has_more: Tensor) -> Tensor:
        """Each video's fold, or -1 where its class would be left without a video.

        Clips that are cut from one video share a fold, or the head would seem surer than it is.
        ``has_more`` says, by label, whether a class has videos besides these.
        """
        units = normalize(self.features.float() - self.features.float().mean(dim=0))
        folds = torch.full_like(self.labels, -1)
        for rows in self._rows_by_class():
            rows.sort(key=lambda row: draw(self.keys[row]))
            names = torch.tensor([draw(source_by_name(self.keys[row])) >> 1 for row in rows])
            is_namesake = names[:, None] == names
            is_alike = units[rows] @ units[rows].T > _SAME_SOURCE_COSINE
            count, groups = connected_components((is_namesake | is_alike).numpy())
            if count == 1:  # All of a class may look alike, as under a fixed camera.
                count, groups = connected_components(is_namesake.numpy())
            if count > 1 or has_more[self.labels[rows[0]]]:
                folds[rows] = torch.from_numpy(groups).long() % FOLDS
        return folds

    def _rows_by_class(self) -> list[list[int]]:
        return [(self.labels == one).nonzero().flatten().tolist() for one in self.labels.unique()]
