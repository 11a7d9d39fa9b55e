"""The steps that mmcil adds to a pipeline."""

import mmcil.compat  # noqa: F401  # isort: skip

from mmcil.datasets.transforms.captions import LoadFeatures, PackCaptionInputs
from mmcil.datasets.transforms.five_crop import FiveCrop
from mmcil.datasets.transforms.ordered_decode import OrderedDecode
from mmcil.datasets.transforms.pyav import VideoDecode, VideoInit

__all__ = [
    'FiveCrop',
    'LoadFeatures',
    'OrderedDecode',
    'PackCaptionInputs',
    'VideoDecode',
    'VideoInit',
]
