"""Plain-text tables, which read the same on a terminal and in a log."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from tqdm import tqdm

from mmcil.errors import some
from mmcil.evaluation.results import Scores, StepResult, summarize

_BAR_WIDTH = 20


def steps_table(steps: Sequence[StepResult]) -> str:
    """A run so far, one row a task."""
    summary = summarize(steps)
    names = list(summary['average_incremental'])
    rows = [['task', 'classes', *map(str.upper, names), 'memory', 'time']]
    for index, (step, seen) in enumerate(zip(steps, _seen_classes(steps), strict=True)):
        scores = [_score(step['metrics'].get(name), is_expected=True) for name in names]
        size = tqdm.format_sizeof(step['memory_bytes'], 'B') if step['memory_bytes'] else '-'
        time = tqdm.format_interval(sum(step['seconds'].values()))
        rows.append([str(index), str(seen), *scores, size, time])
    if len(steps) > 1 and names:
        for label, key in (('average', 'average_incremental'), ('forgetting', 'forgetting')):
            rows.append([label, '', *(_score(summary[key].get(name)) for name in names), '', ''])
    return '\n'.join([align(rows), *coverage_notes(steps)])


def coverage_notes(steps: Sequence[StepResult]) -> list[str]:
    """A sentence for each step that could not score every task."""
    return [
        f'The scores after task {index} leave out task {some(gone)}, for lack of held-out videos.'
        for index, step in enumerate(steps)
        if (gone := _unscored(step))
    ]


def _unscored(step: StepResult) -> list[int]:
    row = next(iter(step['per_task'].values()), [None] * len(step.get('videos', ())))
    return [task for task, score in enumerate(row) if score is None]


def scores_table(scores: Scores) -> str:
    """One model's scores on each task's test videos, and on all."""
    names = list(scores['metrics'])
    rows = [['task', *map(str.upper, names)]]
    for index, row in enumerate(zip(*scores['per_task'].values(), strict=True)):
        by_name = dict(zip(scores['per_task'], row, strict=True))
        rows.append([str(index), *(_score(by_name.get(name), name in by_name) for name in names)])
    rows.append(['all', *(f'{scores["metrics"][name]:.1f}' for name in names)])
    return align(rows)


def curves_table(runs: Mapping[str, Sequence[StepResult]], metric: str) -> str:
    """Runs of one scenario side by side, as bars."""
    rows = [['task', 'classes', *(title.ljust(_BAR_WIDTH + 6) for title in runs)]]
    for index, seen in enumerate(_seen_classes(next(iter(runs.values())))):
        bars = [_bar(steps[index]['metrics'][metric]) for steps in runs.values()]
        rows.append([str(index), str(seen), *bars])
    forgetting = [summarize(steps)['forgetting'][metric] for steps in runs.values()]
    rows.append(['forgetting', '', *(f'{drop:.1f}' for drop in forgetting)])
    return align(rows)


def _seen_classes(steps: Sequence[StepResult]) -> list[int]:
    return list(accumulate(len(step['classes']) for step in steps))


def _score(value: float | None, is_expected: bool = False) -> str:
    return '-' * is_expected if value is None else f'{value:.1f}'


def _bar(percent: float) -> str:
    return ('#' * round(percent / 100 * _BAR_WIDTH)).ljust(_BAR_WIDTH, '.') + f'{percent:6.1f}'


def align(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows]
    return '\n'.join('   '.join(cells).rstrip() for cells in lines)
