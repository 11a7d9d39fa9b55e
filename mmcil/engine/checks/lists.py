"""Refuses to resume a run on other lists than it began with."""

from collections.abc import Sequence

import torch

from mmcil.engine.checkpoints.format import Checkpoint
from mmcil.errors import UserError, some
from mmcil.runtime.console import warn
from mmcil.runtime.draws import draw
from mmcil.structures import Task


def marks_of(keys: Sequence[str]) -> torch.Tensor:
    """A number for each key, which keeps a checkpoint small where the list is long."""
    return torch.tensor([draw(key) >> 1 for key in keys], dtype=torch.int64)


def require_same_lists(
    stored: Checkpoint, task: Task, training: Sequence[str], held_out: dict[str, int]
) -> None:
    """For a task that ``stored`` has begun. Videos may have been taken out, as damaged ones are.

    Args:
        stored: The run's latest checkpoint.
        task: The task.
        training: The keys of its training videos, as they are listed now.
        held_out: The sizes of the videos that would now score it, by key.
    """
    scored, trained_on = stored['held_out'][task.index], stored['trained_on'][task.index]
    joined = [key for key in training if key in scored]
    if trained_on is not None:
        is_known = torch.isin(marks_of(training), trained_on).tolist()
        joined = [key for key, known in zip(training, is_known, strict=True) if not known]
    for keys, verb in (
        ([key for key in held_out if key not in scored], 'be scored on'),
        (joined, 'train on'),
    ):
        if keys:
            raise UserError(
                f'Cannot resume on other lists. Task {task.index} would now {verb} {some(keys)}, '
                'which it did not at the start. Use the data root that the run began with, or '
                'choose a new --work-dir. To add videos to a finished run, use `mmcil extend`.'
            )
    if changed := [key for key, size in scored.items() if held_out.get(key) != size]:
        warn(
            f'the scores of task {task.index} will not compare with its earlier ones: '
            f'its held-out videos {some(changed)} have changed, or are no longer listed.'
        )
