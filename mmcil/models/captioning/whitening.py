from collections.abc import Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from mmcil.errors import require_positive, require_share
from mmcil.runtime.ranks import copy_from_main_rank
from mmcil.structures import Batch, TaskAware, TaskContext

# Every rank holds the features of all videos that are measured.
_MAX_VIDEOS = 2000


class Whitening(nn.Module, TaskAware):
    """Centres and decorrelates each stream of features, by the statistics of the base task.

    Raw features share a few strong directions, so what the next layer learns from one video
    changes its output for all. Between whitened features, unlike videos hardly disturb each other.

    Args:
        feature_dims: The width of each stream.
        shrinkage: How far the covariance is drawn towards a multiple of the identity. At 1, the
            features are only centred and scaled.
    """

    mean: Tensor
    matrix: Tensor
    is_fitted: Tensor

    def __init__(self, feature_dims: Sequence[int], shrinkage: float) -> None:
        require_positive('whitening', shrinkage)
        require_share('whitening', shrinkage)
        super().__init__()
        self.feature_dims = list(feature_dims)
        self.shrinkage = shrinkage
        self.register_buffer('mean', torch.zeros(sum(feature_dims)))
        self.register_buffer('matrix', torch.eye(sum(feature_dims)))
        self.register_buffer('is_fitted', torch.tensor(False))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.matrix

    def begin_task(self, context: TaskContext) -> None:
        if not self.is_fitted:
            videos = list({one.info['id']: one for one in context.plain_samples}.values())
            videos = videos[:: ceil(len(videos) / _MAX_VIDEOS)]
            features = context.map_batches(_features, videos, 'whitening')
            self.fit(torch.from_numpy(np.concatenate(features)))
            copy_from_main_rank([self.mean, self.matrix])

    def fit(self, frames: Tensor) -> None:
        """Measure ``[N, sum of feature_dims]`` features."""
        streams = frames.split(self.feature_dims, dim=1)
        self.mean.copy_(frames.mean(dim=0))
        self.matrix.copy_(torch.block_diag(*map(self._inverse_root, streams)))
        self.is_fitted.fill_(True)

    def _inverse_root(self, frames: Tensor) -> Tensor:
        centred = (frames - frames.mean(dim=0)).double()
        variances, axes = torch.linalg.eigh(centred.T @ centred / len(frames))
        # A stream that never varies has no scale to measure.
        shrunk = variances.lerp(variances.new_tensor(variances.mean().item() or 1), self.shrinkage)
        return axes * shrunk.rsqrt() @ axes.T


def _features(batch: Batch) -> list[np.ndarray]:
    return [one.cpu().numpy() for one in batch['inputs']]
