"""From a video's features to the frames that phrases attend to."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from mmcil.errors import require_count, require_positive
from mmcil.models.captioning.whitening import Whitening


class FrameEncoder(nn.Module):
    """Takes each stream through a linear layer and joins them (MCF-VC's Eq. 2), then selects."""

    def __init__(
        self,
        feature_dims: Sequence[int],
        stream_dim: int,
        gumbel_temperature: float | None,
        whitening: float | None = None,
    ) -> None:
        if not isinstance(feature_dims, list | tuple) or not feature_dims:
            raise ValueError('`feature_dims` must list the width of each stream, as in [512].')
        for width in feature_dims:
            require_count('feature_dims', width)
        super().__init__()
        self.feature_dims = list(feature_dims)
        self.width = stream_dim * len(feature_dims)
        self.whitening = nn.Identity() if whitening is None else Whitening(feature_dims, whitening)
        self.streams = nn.ModuleList(nn.Linear(width, stream_dim) for width in feature_dims)
        self.selection = None
        if gumbel_temperature is not None:
            self.selection = GumbelSelection(self.width, gumbel_temperature)

    def forward(self, features: Tensor) -> Tensor:
        """``[N, F, sum of feature_dims]`` to ``[N, F, width]``."""
        if features.shape[-1] != sum(self.feature_dims):
            raise ValueError(
                f'the features are {features.shape[-1]} wide, '
                f'and `feature_dims` is {self.feature_dims}'
            )
        features = self.whitening(features)
        streams = zip(self.streams, features.split(self.feature_dims, dim=-1), strict=True)
        frames = torch.cat([layer(stream) for layer, stream in streams], dim=-1)
        return frames if self.selection is None else self.selection(frames)


class GumbelSelection(nn.Module):
    """MCF-VC's Eq. 3: each frame picks one frame by self-attention, and adds it to itself.

    The pick is an argmax going forward and a softmax going back. Only training adds noise.
    Without the sum, all rows could collapse onto one frame.
    """

    def __init__(self, width: int, temperature: float, key_dim: int = 32) -> None:
        require_positive('gumbel_temperature', temperature)
        super().__init__()
        self.temperature = temperature
        self.query = nn.Linear(width, key_dim, bias=False)
        self.key = nn.Linear(width, key_dim, bias=False)

    def forward(self, frames: Tensor) -> Tensor:
        scores = self.query(frames) @ self.key(frames).mT / self.key.out_features**0.5
        scores = scores.to(self.key.weight.dtype)
        if self.training:
            uniform = torch.rand_like(scores).clamp_min(1e-20)
            scores = scores - (-uniform.log()).log()
        soft = (scores / self.temperature).softmax(dim=-1)
        picks = one_hot(scores.argmax(dim=-1), scores.shape[-1]) + (soft - soft.detach())
        return frames + picks @ frames
