"""MMAction2's backbones, with weights that load whole or not at all."""

from mmcil.models.backbones.resnet_3d import ResNet3D
from mmcil.models.backbones.resnet_tsm import ResNetTSM
from mmcil.models.backbones.timm_frames import TimmFrames

__all__ = ['ResNet3D', 'ResNetTSM', 'TimmFrames']
