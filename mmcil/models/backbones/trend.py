import torch
from torch import Tensor


def with_trend(features: Tensor, frames: int, weight: float) -> Tensor:
    """``[N * frames, C]`` features, beside themselves times each frame's place in time.

    A mean over a clip cannot tell sitting down from standing up. The mean of the added channels
    can: it is each feature's slope. With a ``weight`` of 0 nothing is added.
    """
    if not weight:
        return features
    times = torch.linspace(-1, 1, frames, device=features.device)
    weights = weight * times / times.square().mean().sqrt()
    changes = features.unflatten(0, (-1, frames)) * weights[:, None]
    return torch.cat([features, changes.flatten(0, 1)], dim=1)
