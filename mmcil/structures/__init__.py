"""The values that parts exchange, and the lifecycle through which they join a run."""

from mmcil.structures.lifecycle import Part, TaskAware, TaskContext
from mmcil.structures.removal import Removal
from mmcil.structures.sample import Batch, Sample
from mmcil.structures.step import Step
from mmcil.structures.task import Task

__all__ = ['Batch', 'Part', 'Removal', 'Sample', 'Step', 'Task', 'TaskAware', 'TaskContext']
