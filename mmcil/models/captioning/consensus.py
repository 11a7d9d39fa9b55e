"""Which of some captions agrees best with the others."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_matrix

from mmcil.datasets.formats.caption_text import split_words

# CIDEr's: the longest n-gram, and the deviation of its penalty on a difference in length.
_ORDERS = 4
_LENGTH_DEVIATION = 6.0


class Consensus:
    """Measures agreement as CIDEr does (Vedantam et al., CVPR 2015), by rare shared n-grams.

    Args:
        captions: Those of each video.
    """

    def __init__(self, captions: Sequence[Sequence[str]]) -> None:
        self._captions = captions
        self._words = [list(map(split_words, own)) for own in captions]
        self._videos_with = Counter(
            gram for own in self._words for gram in {one for words in own for one in _grams(words)}
        )

    def best(self, videos: Sequence[int], weights: Sequence[float]) -> str:
        """The caption of these videos that their other captions, so weighted, would score best."""
        texts = [text for video in videos for text in self._captions[video]]
        words = [one for video in videos for one in self._words[video]]
        sizes = np.array([len(self._words[video]) for video in videos])
        vectors, lengths = self._vectors(words), np.array(list(map(len, words)))
        agreement = (vectors @ vectors.T).toarray()
        agreement *= np.exp(-((lengths[:, None] - lengths) ** 2) / (2 * _LENGTH_DEVIATION**2))
        shares = np.repeat(np.array(weights) / sizes, sizes)
        # Where a video has many captions, a vote for oneself favours the odd one. Where it has
        # one, the nearest video would lose without that vote.
        np.fill_diagonal(agreement, agreement.diagonal() / sizes.repeat(sizes))
        return texts[int(np.argmax(agreement @ shares))]

    def _vectors(self, captions: Sequence[list[str]]) -> csr_matrix:
        """A row for each caption, in which each order of n-gram has the length 1."""
        columns: dict[tuple[str, ...], int] = {}
        cells = [
            (row, columns.setdefault(gram, len(columns)), len(gram), count, self._videos_with[gram])
            for row, words in enumerate(captions)
            for gram, count in Counter(_grams(words)).items()
        ]
        rows, places, orders, counts, videos = np.array(cells, dtype=int).reshape(-1, 5).T
        values = counts * np.log((len(self._words) + 1) / videos)
        groups = rows * _ORDERS + orders - 1
        values /= np.sqrt(np.bincount(groups, values**2))[groups]
        return csr_matrix((values, (rows, places)), shape=(len(captions), len(columns)))


def _grams(words: Sequence[str]) -> list[tuple[str, ...]]:
    return [
        tuple(words[start : start + order])
        for order in range(1, _ORDERS + 1)
        for start in range(len(words) - order + 1)
    ]
