"""Classification heads that gain a row with each new class."""

from mmcil.models.heads.base import IncrementalHead
from mmcil.models.heads.cosine import CosineHead
from mmcil.models.heads.distance import DistanceHead
from mmcil.models.heads.linear import LinearHead
from mmcil.models.heads.multi_proxy import MultiProxyHead

__all__ = ['CosineHead', 'DistanceHead', 'IncrementalHead', 'LinearHead', 'MultiProxyHead']
