"""The three questions of a memory: what is held, which videos, and in what form."""

from abc import ABC, abstractmethod

from torch import Tensor

from mmcil.memory.frozen_recognizer import FrozenRecognizer
from mmcil.structures import Part, Sample, TaskContext


class MemoryBuffer(Part, ABC):
    """Stores something of a task in ``end_task``, and replays it in later tasks."""

    @property
    @abstractmethod
    def memory_bytes(self) -> int:
        """The bytes that it holds on disk."""

    @abstractmethod
    def replay(self, context: TaskContext) -> list[Sample]:
        """The samples to shuffle in with the task's videos, marked ``from_memory``."""

    def balance(self, context: TaskContext) -> None:
        """Runs after ``end_task``, when old and new classes are held alike. May tune the model."""


class ExemplarSampler(ABC):
    """Chooses the videos of a class that are worth keeping."""

    @abstractmethod
    def select(self, features: Tensor, count: int) -> list[int]:
        """``count`` different rows of the class's ``[N, C]`` features, the best first."""


class Condenser(ABC):
    """Turns clips into fewer frames."""

    @property
    def clips_per_call(self) -> int:
        """How many clips ``condense`` gets at most, on each rank."""
        return 8

    @abstractmethod
    def condense(self, clips: Tensor, labels: Tensor, model: FrozenRecognizer) -> Tensor:
        """Map ``[N, T, 3, H, W]`` pixels to ``[N, F, 3, H, W]``, as floats from 0 to 255.

        The memory clamps and rounds them, and stretches F frames back to T for replay.
        """
