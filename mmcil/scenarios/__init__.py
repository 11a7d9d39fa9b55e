"""Which classes come in which task."""

from mmcil.scenarios.base import Scenario
from mmcil.scenarios.class_incremental import ClassIncremental
from mmcil.scenarios.extension import Extension

__all__ = ['ClassIncremental', 'Extension', 'Scenario']
