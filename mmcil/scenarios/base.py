from abc import ABC, abstractmethod
from collections.abc import Sequence

from mmcil.structures import Task


class Scenario(ABC):
    """Deals a data set's classes into tasks."""

    @abstractmethod
    def resolve(self, classes: Sequence[str], base: Sequence[str] | None = None) -> list[list[str]]:
        """Each task's classes, by name. One that comes again gets more videos, and no new label.

        Args:
            classes: The data set's classes, in the order of its labels.
            base: The first task's classes, where a trained base model dictates them.
        """

    def trains_on(self, task: Task) -> Sequence[str]:
        """The seen classes whose training videos ``task`` may read."""
        return task.own_classes
