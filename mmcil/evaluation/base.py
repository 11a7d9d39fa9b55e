from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from mmengine.structures import BaseDataElement


class TaskMetric(ABC):
    """Scores predictions. One pass over the test videos serves the total and every task."""

    @abstractmethod
    def describe(self, prediction: BaseDataElement, classes: Sequence[str]) -> dict[str, Any]:
        """What ``score`` needs of one video's prediction, as JSON values. The run saves it."""

    @abstractmethod
    def score(self, predictions: Sequence[dict[str, Any]]) -> dict[str, float]:
        """Scores in percent by name, over some of the described predictions."""
