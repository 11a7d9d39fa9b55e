"""Backbones, growing heads and losses for MMAction2's recognizers, and a captioner."""

import mmcil.compat  # noqa: F401  # isort: skip

from mmcil.models.backbones.resnet_3d import ResNet3D
from mmcil.models.backbones.resnet_tsm import ResNetTSM
from mmcil.models.backbones.timm_frames import TimmFrames
from mmcil.models.backbones.video_text import VideoTextEncoder
from mmcil.models.captioning.retrieval import RetrievalCaptioner
from mmcil.models.captioning.sgn import SGNCaptioner
from mmcil.models.features import extract_features, extract_logits, labels_of
from mmcil.models.growing_module import GrowingModule
from mmcil.models.heads.base import IncrementalHead
from mmcil.models.heads.closed_form import ClosedFormHead
from mmcil.models.heads.cosine import CosineHead
from mmcil.models.heads.distance import DistanceHead
from mmcil.models.heads.linear import LinearHead
from mmcil.models.heads.multi_proxy import MultiProxyHead
from mmcil.models.heads.ridge import RidgeHead
from mmcil.models.heads.whitened_means import WhitenedMeansHead
from mmcil.models.losses.nca import NCALoss
from mmcil.models.losses.sigmoid import SigmoidLoss

__all__ = [
    'ClosedFormHead',
    'CosineHead',
    'DistanceHead',
    'GrowingModule',
    'IncrementalHead',
    'LinearHead',
    'MultiProxyHead',
    'NCALoss',
    'ResNet3D',
    'ResNetTSM',
    'RetrievalCaptioner',
    'RidgeHead',
    'SGNCaptioner',
    'SigmoidLoss',
    'TimmFrames',
    'VideoTextEncoder',
    'WhitenedMeansHead',
    'extract_features',
    'extract_logits',
    'labels_of',
]
