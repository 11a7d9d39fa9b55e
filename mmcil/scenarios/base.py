from abc import ABC, abstractmethod
from collections.abc import Sequence


class Scenario(ABC):
    """Deals a data set's classes into tasks."""

    @abstractmethod
    def resolve(self, classes: Sequence[str], base: Sequence[str] | None = None) -> list[list[str]]:
        """Each task's new classes, by name.

        Args:
            classes: The data set's classes, in the order of its labels.
            base: The first task's classes, where a trained base model dictates them.
        """
