"""Moves stored features along with an encoder that has trained on other videos."""

import torch
from torch import Tensor

# The ridge's penalty, as a share of the mean squared distance of a new video from their mean.
_PENALTY = 1.0


def follow_drift(stored: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Where the ``stored`` features would now lie.

    The new videos' drift is regressed on their features, and that map is applied to the stored
    ones, as in Gomez-Villa et al. (ECCV 2024).

    Args:
        stored: ``[M, C]``, from the encoder before it trained.
        before: ``[N, C]``, the new videos under that encoder.
        after: ``[N, C]``, the same videos under the trained one.
    """
    centre, drift = before.double().mean(dim=0), (after - before).double()
    known = before - centre
    covariance = known.T @ known
    penalty = _PENALTY * covariance.trace().item() / len(known) or 1.0
    covariance += penalty * torch.eye(len(covariance))
    slopes = torch.linalg.solve(covariance, known.T @ drift)
    return (stored + drift.mean(dim=0) + (stored - centre) @ slopes).float()
