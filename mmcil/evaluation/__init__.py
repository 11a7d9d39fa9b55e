"""Metrics, and the results of a run."""

from mmcil.evaluation.base import TaskMetric

__all__ = ['TaskMetric']
