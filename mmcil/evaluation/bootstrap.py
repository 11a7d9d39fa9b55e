"""How much of a difference between two methods could be the luck of the test videos."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_RESAMPLES = 10_000


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def paired_interval(differences: Sequence[float], groups: Sequence[str]) -> Interval:
    """The mean of each video's difference in score, and its 95% percentile bootstrap interval.

    The videos of one group, such as clips of one source, are drawn together.
    """
    _, group_of = np.unique(groups, return_inverse=True)
    sums, sizes = np.bincount(group_of, weights=differences), np.bincount(group_of)
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(sizes), size=len(sizes)) for _ in range(_RESAMPLES))
    means = [sums[drawn].sum() / sizes[drawn].sum() for drawn in draws]
    low, high = np.percentile(means, [2.5, 97.5])
    return Interval(float(np.mean(differences)), float(low), float(high))
