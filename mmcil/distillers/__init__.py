"""Losses that hold a model near the one before it, one file a loss."""

from mmcil.distillers.activation_maps import ActivationMapDistiller
from mmcil.distillers.alignment_style import AlignmentStyle
from mmcil.distillers.base import Distiller
from mmcil.distillers.ewc import EWC
from mmcil.distillers.less_forget import LessForget
from mmcil.distillers.lwf import LwF
from mmcil.distillers.margin_ranking import MarginRanking
from mmcil.distillers.orthogonality import FrameOrthogonality
from mmcil.distillers.output_contrast import OutputContrast
from mmcil.distillers.pod import PODDistiller
from mmcil.distillers.sigmoid import SigmoidDistiller
from mmcil.distillers.time_channel import TimeChannelDistiller

__all__ = [
    'EWC',
    'ActivationMapDistiller',
    'AlignmentStyle',
    'Distiller',
    'FrameOrthogonality',
    'LessForget',
    'LwF',
    'MarginRanking',
    'OutputContrast',
    'PODDistiller',
    'SigmoidDistiller',
    'TimeChannelDistiller',
]
