"""Losses that take the place of cross-entropy, as a head's ``loss_cls``."""

from mmcil.models.losses.nca import NCALoss
from mmcil.models.losses.sigmoid import SigmoidLoss

__all__ = ['NCALoss', 'SigmoidLoss']
