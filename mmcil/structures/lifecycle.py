from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from mmengine.model import BaseModel
from torch import Tensor

from mmcil.errors import UserError
from mmcil.runtime.precision import Precision
from mmcil.structures.removal import Removal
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
        read_memory: What ``exemplars`` calls.
        map_features: What ``extract_features`` calls in place of ``map_batches``, so that the
            same weights encode no sample twice.
        epochs: How many the task will train for.
        read_validation: Gives the task's videos in the validation list. Nothing may learn from them
            but a calibration.
    """

    task: Task
    model: BaseModel
    train_samples: Sequence[Sample]
    plain_samples: Sequence[Sample]
    map_batches: MapBatches
    precision: Precision
    work_dir: Path
    read_memory: Callable[['TaskContext'], list[Sample]] | None = None
    map_features: Callable[..., list[Any]] | None = None
    epochs: int = 0
    read_validation: Callable[[], list[Sample]] = list

    def exemplars(self) -> list[Sample]:
        """What the memory holds, not augmented. In ``finish_task`` it holds this task too."""
        return [] if self.read_memory is None else self.read_memory(self)


class TaskAware:
    """Is told of each task. Any module of the model may inherit this, in order to grow.

    Its methods run on every rank, under the same seed, and run again if the run is
    resumed before the task was committed.

    Attributes:
        needs_memory: The name of the only kind of memory that a module of the model works with.
    """

    needs_memory: ClassVar[str | None] = None

    def begin_task(self, context: TaskContext) -> None:
        """Runs before the task's optimizer is built."""

    def end_task(self, context: TaskContext) -> None:
        """Runs after training, before the memory is filled."""

    def finish_task(self, context: TaskContext) -> None:
        """Runs after the memory is filled and balanced, and before scoring. May tune the model."""

    def stored_bytes(self) -> int:
        """What it keeps of the data. That is counted with the memory's bytes."""
        return 0

    def statistics(self) -> dict[str, float]:
        """Figures about the latest task, for ``results.json``."""
        return {}

    def forget(self, removal: Removal) -> None:
        """Drop what it holds of some classes or videos, and renumber the labels that stay."""


class Part(TaskAware):
    """A piece of a method that lives outside the model, and in its checkpoints.

    Attributes:
        idle_in_base_task: True promises that it leaves the base task's weights as they would be
            without it, so that a sweep over its settings can share one base task. Each subclass
            must say so for itself.
    """

    idle_in_base_task: ClassVar[bool] = False

    def hold_out(self, context: TaskContext) -> Sequence[Sample]:
        """Those of the task's videos and of ``context.exemplars()`` not to train on in this task.

        It runs after every ``begin_task``. The memory may still choose a video that is held out.
        """
        return ()

    def exemplar_tensors(self, context: TaskContext, videos: Sequence[Sample]) -> dict[str, Tensor]:
        """Tensors to store with the exemplars of ``videos``: by name, a row for each video.

        They count in the memory's bytes, and come back in ``Step.tensors``.
        """
        return {}

    def forget(self, removal: Removal) -> None:
        """A part that has a state must say what becomes of it."""
        if self.state_dict():
            raise UserError(
                f'{type(self).__name__} keeps a state, and has no `forget` method that takes '
                'classes and videos out of it.'
            )

    def refit(self, model: BaseModel) -> None:
        """Runs after every ``forget``, for a part that fits the model to what it holds."""

    def tensors_after(self, removal: Removal, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """One exemplar's ``tensors``, without what this part has stored of forgotten classes."""
        return tensors

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs, as tensors and plain Python values."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what ``state_dict`` gave."""
