"""A run as a report reads it: from its JSON files, without a checkpoint."""

import math
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from mmcil.datasets.formats.text_files import read_json
from mmcil.errors import UserError
from mmcil.evaluation.results import FORMAT_VERSION, StepResult, summarize
from mmcil.runtime.run_folder import RunFolder


@dataclass(frozen=True)
class Run:
    folder: RunFolder
    name: str
    config: dict[str, Any]
    split: str
    ranks: int
    steps: list[StepResult]

    @property
    def seen_classes(self) -> list[int]:
        return list(accumulate(len(step['classes']) for step in self.steps))

    @property
    def summary(self) -> dict[str, dict[str, float]]:
        return summarize(self.steps)

    @property
    def minutes(self) -> float:
        return sum(sum(step['seconds'].values()) for step in self.steps) / 60

    def predictions(self, task: int) -> dict[str, dict[str, Any]]:
        """By video. Nothing if the file is gone, as where only ``results.json`` was copied."""
        path = self.folder.task_output('predictions', task)
        if not path.exists():
            return {}
        found = _read_versioned(path).get('predictions')
        if not isinstance(found, dict) or not all(isinstance(one, dict) for one in found.values()):
            raise UserError(f'{path} is damaged: it lists no predictions by video.')
        return found


def read_run(path: Path) -> Run:
    folder = RunFolder(path)
    folder.require_no_link_out()
    if not (file := folder.results).is_file():
        raise UserError(f'{path} has no results.json: it is not a run, or has finished no task.')
    content = _read_versioned(file)
    try:
        name, config = content.get('name', folder.path.name), dict(content.get('config', {}))
        split, ranks = str(content['split']), int(content.get('world_size', 1))
        run = Run(folder, str(name), config, split, ranks, content['steps'])
        _check(run)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise UserError(f'{file} is damaged ({type(error).__name__}: {error}).') from error
    return run


def _read_versioned(path: Path) -> dict[str, Any]:
    content = read_json(path)
    if not isinstance(content, dict) or 'format_version' not in content:
        raise UserError(f'{path} was not written by mmcil: it has no `format_version`.')
    if content['format_version'] != FORMAT_VERSION:
        raise UserError(
            f'{path} has format version {content["format_version"]!r}, '
            f'and this mmcil reads {FORMAT_VERSION}. Upgrade mmcil.'
        )
    return content


def _check(run: Run) -> None:
    numbers = [run.minutes, *run.summary['final'].values()]
    for index, step in enumerate(run.steps):
        numbers += [step['memory_bytes'], *step['metrics'].values()]
        for row in step['per_task'].values():
            if len(row) != index + 1:
                raise ValueError(f'step {index} has the scores of {len(row)} tasks')
            numbers += [score for score in row if score is not None]
        if not all(isinstance(name, str) for name in step['classes']):
            raise ValueError(f'step {index} has a class that is not a name')
    if not all(map(math.isfinite, numbers)):
        raise ValueError('a figure is not finite')
