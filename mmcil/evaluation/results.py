"""The content of ``results.json``."""

from collections.abc import Sequence
from importlib.metadata import version
from statistics import fmean
from typing import Any, TypedDict

from mmengine.dist import get_world_size

from mmcil import __version__
from mmcil.runtime.precision import Precision

FORMAT_VERSION = 1


class Scores(TypedDict):
    metrics: dict[str, float]  # Over all seen classes.
    per_task: dict[str, list[float]]  # A row of the score matrix.


class StepResult(Scores):
    classes: list[str]
    memory_bytes: int
    statistics: dict[str, dict[str, float]]  # By the config key of the part that gives them.
    seconds: dict[str, float]
    setup: dict[str, Any]


def current_setup(precision: Precision) -> dict[str, Any]:
    """What a step ran on. A resumed run may go on elsewhere, so each step has its own."""
    versions = dict(mmcil=__version__, torch=version('torch'), mmengine=version('mmengine'))
    return dict(
        world_size=get_world_size(),
        device=precision.device_type,
        precision=precision.name,
        versions=versions,
    )


def summarize(steps: Sequence[StepResult]) -> dict[str, dict[str, float]]:
    """The mean over steps, base task included, the last step's score, and forgetting.

    Forgetting is the mean, over old tasks, of a task's best earlier score minus its last.
    A score that has no value for each task has none.
    """
    names = [name for name in steps[-1]['metrics'] if all(name in s['metrics'] for s in steps)]
    return dict(
        average_incremental={name: fmean(s['metrics'][name] for s in steps) for name in names},
        final={name: steps[-1]['metrics'][name] for name in names},
        forgetting={
            name: _forgetting([s['per_task'][name] for s in steps])
            for name in names
            if name in steps[-1]['per_task']
        },
    )


def results_of(steps: Sequence[StepResult], **about_run: object) -> dict[str, Any]:
    return dict(
        format_version=FORMAT_VERSION,
        **about_run,
        **steps[-1]['setup'],
        steps=list(steps),
        summary=summarize(steps),
    )


def _forgetting(matrix: Sequence[Sequence[float]]) -> float:
    *earlier, last = matrix
    drops = [max(row[task] for row in earlier[task:]) - last[task] for task in range(len(earlier))]
    return fmean(drops) if drops else 0.0
