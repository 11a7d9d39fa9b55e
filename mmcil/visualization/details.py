"""A report's views of single tasks, classes and clips."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from mmcil.evaluation.results import score_row
from mmcil.runtime.draws import draw
from mmcil.visualization.groups import Group
from mmcil.visualization.runs import Run

_CLIPS_A_TASK = 2


class CaptionHistory(NamedTuple):
    video: str
    reference: str
    captions: dict[int, str]  # By task, from the one that brought its class.


def score_matrix(group: Group, score: str) -> list[list[float | None]]:
    """Row k holds each task's score after task k, as a mean over runs, if all have one."""
    scored = [step for run in group.runs for step in run.steps if step['metrics']]
    if not all(score in step['per_task'] for step in scored):
        return []
    return [
        list(map(_mean, zip(*(score_row(step, score) for step in steps), strict=True)))
        for steps in zip(*(run.steps for run in group.runs), strict=True)
    ]


def _mean(scores: Sequence[Any]) -> float | None:
    return None if None in scores else fmean(scores)


def class_accuracies(group: Group, score: str) -> dict[str, float]:
    """After the last task, in the first run's order of arrival. Empty for a captioner."""
    marks: dict[str, list[bool]] = defaultdict(list)
    for run in group.runs:
        for one in run.predictions(len(run.steps) - 1).values():
            if 'truth' in one and score in one:
                marks[str(one['truth'])].append(one[score] == one['truth'])
    names = [name for run in group.runs for step in run.steps for name in step['classes']]
    return {name: 100 * fmean(marks[name]) for name in names if name in marks}


def caption_histories(run: Run) -> list[CaptionHistory]:
    """A few clips of each task, drawn by their names, so every run shows the same ones."""
    histories: list[CaptionHistory] = []
    earlier: Sequence[str] = ()
    for task in range(len(run.steps)):
        predictions = run.predictions(task)
        if not all('caption' in one for one in predictions.values()):
            return []
        for video in sorted(predictions.keys() - earlier, key=draw)[:_CLIPS_A_TASK]:
            references = predictions[video].get('references') or ['']
            histories.append(CaptionHistory(video, references[0], {}))
        for history in histories:
            if history.video in predictions:
                history.captions[task] = predictions[history.video]['caption']
        earlier = list(predictions) or earlier
    return histories
