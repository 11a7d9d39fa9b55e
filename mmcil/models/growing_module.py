from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from mmcil.structures import TaskAware, TaskContext


class GrowingModule(nn.Module, TaskAware):
    """A module that gains layers with each task, and gains them again before a checkpoint loads.

    Attributes:
        task_sizes: The number of new classes in each task that it has grown for.
    """

    task_sizes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer('task_sizes', torch.empty(0, dtype=torch.long))

    @abstractmethod
    def grow(self, task: int, new_classes: int) -> None:
        """Add the layers of the task with this index. Their shapes may depend on nothing else."""

    def begin_task(self, context: TaskContext) -> None:
        # A base model may bring its layers along.
        if len(self.task_sizes) <= context.task.index:
            self._add_task(len(context.task.new_classes))

    def _add_task(self, new_classes: int) -> None:
        self.grow(len(self.task_sizes), new_classes)
        self.task_sizes = torch.cat([self.task_sizes, self.task_sizes.new_tensor([new_classes])])
        self.to(self.task_sizes.device).train(self.training)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        # The base task of a model without this module has no such entry.
        stored = state_dict.setdefault(prefix + 'task_sizes', self.task_sizes)
        for new_classes in stored[len(self.task_sizes) :].tolist():
            self._add_task(new_classes)
        super()._load_from_state_dict(state_dict, prefix, *args)
