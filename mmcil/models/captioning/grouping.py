"""Joins each phrase with the frames that it speaks of."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from mmcil.models.captioning.attention import AdditiveAttention
from mmcil.models.captioning.phrases import Phrases
from mmcil.models.packed_rows import packed_rows


class Grouping(nn.Module):
    """SGN's semantic groups. ``videos``, ``[M]``, gives the video that each phrase looks at."""

    def __init__(self, phrase_dim: int, frame_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.width = phrase_dim + frame_dim
        self.attention = AdditiveAttention(phrase_dim, frame_dim, hidden_dim)

    def keys(self, frames: Tensor) -> Tensor:
        """All that ``align`` needs of ``[N, F, D]`` frames."""
        return self.attention.key(frames)

    def align(self, phrases: Phrases, keys: Tensor, videos: Tensor) -> Tensor:
        """Each phrase's logits over its video's frames, ``[M, F]``."""
        with packed_rows(phrases.owners):
            queries = self.attention.query(phrases.vectors)
        return self.attention(queries[:, None], keys, videos, phrases.owners)

    def forward(self, phrases: Phrases, frames: Tensor, videos: Tensor, logits: Tensor) -> Tensor:
        """Each phrase beside its frames' mean under those logits, ``[M, width]``."""
        count = frames.shape[1]
        rows = videos[:, None] * count + torch.arange(count, device=videos.device)
        # A weighted sum that does not first copy the video for each phrase.
        means = embedding_bag(
            rows,
            frames.flatten(0, 1).to(logits.dtype),
            mode='sum',
            per_sample_weights=logits.softmax(dim=1),
        )
        return torch.cat([phrases.vectors, means], dim=1)
