"""Metrics, and the results of a run."""

from mmcil.evaluation.accuracy import IncrementalAccuracy
from mmcil.evaluation.base import TaskMetric
from mmcil.evaluation.captions import CaptionMetrics

__all__ = ['CaptionMetrics', 'IncrementalAccuracy', 'TaskMetric']
