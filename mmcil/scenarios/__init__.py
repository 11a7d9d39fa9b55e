"""Which classes come in which task."""

from mmcil.scenarios.base import Scenario

__all__ = ['Scenario']
