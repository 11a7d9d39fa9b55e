"""The content of ``results.json``."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, TypedDict

FORMAT_VERSION = 1


class Scores(TypedDict):
    metrics: dict[str, float]  # Over the videos of all tasks so far. Empty if there is none.
    per_task: dict[str, list[float | None]]  # A row of the score matrix. None without videos.
    videos: list[int]  # How many each task was scored on.


class StepResult(Scores):
    classes: list[str]
    memory_bytes: int
    statistics: dict[str, dict[str, float]]  # By the config key of the part that gives them.
    seconds: dict[str, float]
    setup: dict[str, Any]


def summarize(steps: Sequence[StepResult]) -> dict[str, dict[str, float]]:
    """The mean over steps, base task included, the last step's score, and forgetting.

    Forgetting is the mean, over old tasks, of a task's best earlier score minus its last.
    Tasks and steps without videos are left out. A score that is not given by task has none.
    """
    scored = [step for step in steps if step['metrics']]
    last = scored[-1] if scored else steps[-1]
    names = [name for name in last['metrics'] if all(name in s['metrics'] for s in scored)]
    drops = {
        name: _drops([score_row(step, name) for step in steps])
        for name in names
        if name in last['per_task']
    }
    return dict(
        average_incremental={name: fmean(s['metrics'][name] for s in scored) for name in names},
        final={name: last['metrics'][name] for name in names if last is steps[-1]},
        forgetting={name: fmean(values) for name, values in drops.items() if values},
    )


def score_row(step: StepResult, name: str) -> list[float | None]:
    """Each task's score, also for a step that had no video to score."""
    return step['per_task'][name] if step['metrics'] else [None] * len(step['videos'])


def results_of(steps: Sequence[StepResult], **about_run: object) -> dict[str, Any]:
    return dict(
        format_version=FORMAT_VERSION,
        **about_run,
        **steps[-1]['setup'],
        steps=list(steps),
        summary=summarize(steps),
    )


def scalars_of(step: StepResult) -> dict[str, float]:
    """For MMEngine's visualizer, whose back ends plot them over the task's index."""
    by_task = {
        f'{name}/task_{task}': score
        for name, row in step['per_task'].items()
        for task, score in enumerate(row)
        if score is not None
    }
    overall = {**step['metrics'], 'memory_bytes': step['memory_bytes']}
    return {f'task/{name}': value for name, value in overall.items()} | by_task


def _drops(matrix: Sequence[Sequence[float | None]]) -> list[float]:
    *earlier, last = matrix
    drops = [
        max(before) - final
        for task, final in enumerate(last[:-1])
        if final is not None
        and (before := [score for row in earlier[task:] if (score := row[task]) is not None])
    ]
    return drops if earlier else [0.0]
