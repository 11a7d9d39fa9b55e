"""Data sets and their transforms, data roots, and the readers that make them.

The classes here are imported on use, since preparing data needs no PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmcil.datasets.caption_list import CaptionList
    from mmcil.datasets.transforms import (
        FiveCrop,
        LoadFeatures,
        OrderedDecode,
        PackCaptionInputs,
        VideoDecode,
        VideoInit,
    )
    from mmcil.datasets.video_list import VideoList

__all__ = [
    'CaptionList',
    'FiveCrop',
    'LoadFeatures',
    'OrderedDecode',
    'PackCaptionInputs',
    'VideoDecode',
    'VideoInit',
    'VideoList',
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    module = dict(CaptionList='caption_list', VideoList='video_list').get(name, 'transforms')
    return getattr(import_module(f'{__name__}.{module}'), name)
