"""From the words so far to phrases, for many prefixes at once."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from mmcil.models.packed_rows import packed_rows


@dataclass(frozen=True)
class Phrases:
    """The phrases that survive, without padding: M rows, in the order of their steps.

    Attributes:
        vectors: ``[M, D]``.
        steps: Which of the prefixes that were asked for each comes from, ``[M]``.
        owners: Which caption, ``[M]``.
    """

    vectors: Tensor
    steps: Tensor
    owners: Tensor


class PhraseEncoder(nn.Module):
    """One transformer layer with one head over each prefix, and SGN's phrase suppressor.

    Attention runs both ways within a prefix, so a causal pass would not be the same. But with
    one layer, all prefixes of a caption share their queries, keys and values.
    """

    def __init__(
        self, width: int, key_dim: int, hidden_dim: int, dropout: float, threshold: float | None
    ) -> None:
        super().__init__()
        self.threshold = threshold
        self.query, self.key, self.value = (nn.Linear(width, key_dim) for _ in range(3))
        self.merge = nn.Linear(key_dim, width)
        self.attention_norm = nn.LayerNorm(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, width)
        )
        self.feed_forward_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, words: Tensor, prefixes: Tensor) -> Phrases:
        """Encode ``[N, L, D]`` word vectors. ``prefixes``, ``[S, N, L]``, marks each step's."""
        words = words + sinusoids(*words.shape[1:]).to(words)
        scores = self.query(words) @ self.key(words).mT / self.key.out_features**0.5
        scores = scores.to(words.dtype)
        # [S, N, L, L]. A step past a caption's end has no words, and -inf would give it NaN.
        attention = scores.masked_fill(~prefixes[:, :, None], torch.finfo(scores.dtype).min)
        attention = attention.softmax(dim=-1)
        kept = prefixes if self.threshold is None else suppress(attention, prefixes, self.threshold)
        steps, owners, places = kept.nonzero(as_tuple=True)

        mixed = (attention @ self.value(words))[steps, owners, places]
        own_words = words.flatten(0, 1).index_select(0, owners * words.shape[1] + places)
        with packed_rows(owners):
            vectors = self.attention_norm(own_words + self.dropout(self.merge(mixed)))
            vectors = self.feed_forward_norm(vectors + self.dropout(self.feed_forward(vectors)))
        return Phrases(vectors, steps, owners)


@torch.no_grad()
def suppress(attention: Tensor, present: Tensor, threshold: float) -> Tensor:
    """Which of the ``present`` phrases, ``[..., L]``, to keep, given ``[..., L, L]`` attention.

    Two phrases are alike where R = A Aᵀ reaches ``threshold``. The one with the larger row sum
    goes, and of equals the earlier. So one always stays.
    """
    with torch.autocast(attention.device.type, enabled=False):
        pairs = (present[..., :, None] & present[..., None, :]).triu(diagonal=1)
        overlap = (attention @ attention.mT) * pairs
    sums = overlap.sum(dim=-1) + overlap.sum(dim=-2)
    alike = pairs & (overlap >= threshold)
    earlier_goes = sums[..., :, None] >= sums[..., None, :]
    return present & ~(alike & earlier_goes).any(dim=-1) & ~(alike & ~earlier_goes).any(dim=-2)


def sinusoids(length: int, width: int) -> Tensor:
    """The transformer's positions, ``[length, width]``: sines and cosines in turn."""
    columns = torch.arange(width)
    angles = torch.arange(length)[:, None] / 10000 ** (columns // 2 * 2 / width)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())
