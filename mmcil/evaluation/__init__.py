"""Metrics, and the results of a run.

The classes here are imported on use, since a report reads results and needs no PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mmcil.evaluation.accuracy import IncrementalAccuracy
    from mmcil.evaluation.base import TaskMetric
    from mmcil.evaluation.captions import CaptionMetrics

__all__ = ['CaptionMetrics', 'IncrementalAccuracy', 'TaskMetric']
_MODULES = dict(CaptionMetrics='captions', IncrementalAccuracy='accuracy', TaskMetric='base')


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'{__name__}.{_MODULES[name]}'), name)
