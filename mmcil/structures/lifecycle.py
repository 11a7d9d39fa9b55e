from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

from mmengine.model import BaseModel

from mmcil.runtime.precision import Precision
from mmcil.structures.sample import Batch, Sample
from mmcil.structures.task import Task

T = TypeVar('T')


class MapBatches(Protocol):
    def __call__(
        self,
        work: Callable[[Batch], Iterable[T]],
        samples: Sequence[Sample],
        description: str,
        batch_size: int | None = None,
    ) -> list[T]:
        """Spread ``work`` over the ranks. It gives one result a sample, and all get them all."""


@dataclass(frozen=True)
class TaskContext:
    """All that a part may see of a task: nothing of old videos, nothing of later tasks.

    Attributes:
        task: The task.
        model: The model in training, unwrapped, in eval mode and equal on all ranks.
        train_samples: The task's training videos, under the training pipeline.
        plain_samples: The same videos under the validation pipeline, which does not augment.
        map_batches: Runs a function over samples. Every rank must call it.
        precision: The run's number format.
        work_dir: The run's folder.
    """

    task: Task
    model: BaseModel
    train_samples: Sequence[Sample]
    plain_samples: Sequence[Sample]
    map_batches: MapBatches
    precision: Precision
    work_dir: Path


class TaskAware:
    """Is told of each task. Any module of the model may inherit this, in order to grow.

    Both methods run on every rank, under the same seed, and run again if the run is
    resumed before the task was committed.
    """

    def begin_task(self, context: TaskContext) -> None:
        """Runs before the task's optimizer is built."""

    def end_task(self, context: TaskContext) -> None:
        """Runs after training. It is the last chance to read the task's videos."""

    def statistics(self) -> dict[str, float]:
        """Figures about the latest task, for ``results.json``."""
        return {}


class Part(TaskAware):
    """A piece of a method that lives outside the model, and in its checkpoints."""

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs, as tensors and plain Python values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what ``state_dict`` gave."""
