"""Scores as tables: a run's steps for the terminal, and several runs side by side."""

import csv
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from io import StringIO
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any

from tqdm import tqdm

from mmcil.errors import some
from mmcil.run.results import Scores, StepResult, score_row, summarize
from mmcil.runtime.files import as_spreadsheet_text
from mmcil.visualization.classes import Share
from mmcil.visualization.groups import LEADING_SCORES, Group, Spread

_BAR_WIDTH = 20
_VCLIMB = dict(acc='Acc', bwf='BWF')


def has_even_tasks(seen_classes: Sequence[int]) -> bool:
    """Whether they are like vCLIMB's, so that its two scores are the ones to compare."""
    sizes = [after - before for before, after in pairwise([0, *seen_classes])]
    return len(sizes) >= 5 and max(sizes) - min(sizes) <= 1


def steps_table(steps: Sequence[StepResult], first: int = 0) -> str:
    """A run so far, with a row for each task from ``first`` on."""
    summary = summarize(steps)
    names = list(summary['average_incremental'])
    new = [name for name in summary['just_learned'] if name in LEADING_SCORES]
    clipped = [step['statistics'].get('optim_wrapper', {}).get('clipped') for step in steps]
    was_clipping = any(share is not None for share in clipped)
    titles = [*map(str.upper, names), *(f'new {name.upper()}' for name in new)]
    rows = [['task', 'classes', *titles, *['clipped'] * was_clipping, 'memory', 'time']]
    for index, (step, seen) in enumerate(zip(steps, _seen_classes(steps), strict=True)):
        scores = [step['metrics'].get(name) for name in names]
        scores += [score_row(step, name)[-1] if index else None for name in new]
        cells = [_score(score, is_expected=True) for score in scores]
        cells += ['-' if clipped[index] is None else f'{clipped[index]:.0f}%'] * was_clipping
        size = tqdm.format_sizeof(step['memory_bytes'], 'B') if step['memory_bytes'] else '-'
        time = tqdm.format_interval(sum(step['seconds'].values()))
        rows.append([str(index), str(seen), *cells, size, time])
    del rows[1 : first + 1]
    if len(steps) > 1 and names and not first:
        means = [*summary['average_incremental'].values(), *map(summary['just_learned'].get, new)]
        rows.append(['average', '', *map(_score, means)])
        rows.append(['forgetting', '', *map(_score, map(summary['forgetting'].get, names))])
        if has_even_tasks(_seen_classes(steps)):
            for kind, title in _VCLIMB.items():
                rows.append([title, '', *map(_score, map(summary[kind].get, names))])
    rows = [row + [''] * (len(rows[0]) - len(row)) for row in rows]
    return '\n'.join([align(rows), *coverage_notes(steps, first), *events_note(steps[-1])])


def coverage_notes(steps: Sequence[StepResult], first: int = 0) -> list[str]:
    """A sentence for each reason why steps could not score every task."""
    shown = list(enumerate(steps))[first:]
    dropped = [index for index, step in shown if step.get('is_forgotten')]
    joined = [index for index, step in shown if step.get('is_merged')]
    notes = [
        f'The scores after task {index} leave out task {some(gone)}, for lack of held-out videos.'
        for index, step in shown
        if index not in dropped + joined and (gone := _unscored(step))
    ]
    if joined:
        notes.insert(0, f'Task {some(joined)} came by `mmcil merge`, without its own scores.')
    if dropped:
        reason = '`mmcil forget` dropped them, since they were those of a model that knew more.'
        notes.insert(0, f'There are no scores after task {some(dropped)}: {reason}')
    return notes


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
    return '\n'.join([align(rows), *events_note(scores)])


def events_note(scores: Scores) -> list[str]:
    sentence = (
        'Events: {time:.1f}% of the time is labelled rightly. '
        'F1 is {f1@25:.1f} at an IoU of 0.25, and {f1@50:.1f} at 0.5.'
    )
    return [sentence.format(**scores['events'])] if 'events' in scores else []


def info_text(about: Mapping[str, Any]) -> str:
    """What ``mmcil.apis.info`` gives, for the terminal."""
    rows = [['class', 'learned', 'held out', 'right', 'recall', 'precision']]
    for own in about['classes']:
        counts = ('?' if own[key] is None else f'{own[key]:,}' for key in ('learned', 'held_out'))
        shares = ('-' if own[key] is None else f'{own[key]:.0f}%' for key in rows[0][4:])
        rows.append(
            [some([own['name']]), *counts, str(Share(own['right'], own['tested'])), *shares]
        )
    is_tested = any(own['tested'] for own in about['classes'])
    scores = ', '.join(f'{name.upper()} {score:.1f}' for name, score in about['scores'].items())
    lines = [
        f'Encoder: {some([about["encoder"]])}',
        f'Scores: {scores or "none are stored. `mmcil test` gives them"}',
        '',
        align(rows if is_tested else [row[:3] for row in rows]),
        '',
        *(f'{(own["time"] or "")[:10]:10}  {_told(own)}' for own in about['history']),
    ]
    if suspects := about['suspects']:
        lines += [
            '',
            f'{len(suspects):,} training video(s) look like another class. The first are:',
        ]
        told = ('  {video}: {truth}, but like {answer}'.format(**own) for own in suspects[:5])
        lines += [some([line]) for line in told]
    return '\n'.join(lines)


def _told(change: Mapping[str, Any]) -> str:
    if change['kind'] != 'learned':
        sentences = dict(
            forgot='Forgot {videos:,} video(s)'
            + (', with {classes:,} class(es).' if change.get('classes') else '.'),
            renamed='Merged {old!r} into {new!r}.'
            if change.get('is_merge')
            else 'Renamed {old!r} to {new!r}.',
            merged='Joined the {runs} runs above. A video that several learned counts once.',
        )
        return sentences[change['kind']].format(**change)
    videos = change['videos']  # An old release did not always count them.
    return (
        f'Task {change["task"]}: learned {"some" if videos is None else f"{videos:,}"} video(s)'
        + f', {change["corrected"]:,} of them as corrections' * bool(change['corrected'])
        + f'. New: {some(change["new_classes"])}' * bool(change['new_classes'])
        + '.'
    )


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


_KINDS = dict(average_incremental='Average', final='Final', forgetting='Forgetting')
_LATEX = {
    **{character: f'\\{character}' for character in '&%$#_{}'},
    **{'\\': r'\textbackslash{}', '~': r'\textasciitilde{}', '^': r'\textasciicircum{}'},
    **{'<': r'\textless{}', '>': r'\textgreater{}', '|': r'\textbar{}', '±': r'$\pm$'},
    # Braced, or the line break before it would take it as an argument.
    **{'[': '{[}', '*': '{*}'},
}


@dataclass(frozen=True)
class Column:
    title: str
    values: Sequence[Spread | None]
    decimals: int = 1

    def texts(self) -> list[str]:
        return [
            ' ± '.join(f'{x:.{self.decimals}f}' for x in value if x is not None) if value else '-'
            for value in self.values
        ]


@dataclass(frozen=True)
class SummaryTable:
    names: Sequence[str]
    columns: Sequence[Column]

    def rows(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        """The titles first."""
        names = [' '.join(name.split()) for name in self.names]
        columns = [['Method', *names], *([one.title, *one.texts()] for one in self.columns)]
        return [list(map(escape, row)) for row in zip(*columns, strict=True)]


def summary_table(groups: Sequence[Group]) -> SummaryTable:
    def plain(title: str, figure: Callable[[Group], float], decimals: int) -> Column:
        return Column(title, [Spread(figure(group), None) for group in groups], decimals)

    kinds = _KINDS | (_VCLIMB if any(has_even_tasks(own.seen_classes) for own in groups) else {})
    every = dict.fromkeys(score for group in groups for score in group.scores)
    leading = dict.fromkeys(score for group in groups for score in group.leading_scores)
    scores = [
        Column(f'{title} {score.upper()}', [group.summary(kind, score) for group in groups])
        for kind, title in kinds.items()
        for score in (every if kind == 'final' else leading)
    ]
    columns = [
        plain('Runs', lambda group: len(group.runs), 0),
        plain('Classes', lambda group: group.seen_classes[-1], 0),
        *(column for column in scores if any(column.values)),
        plain('Memory (MB)', lambda group: group.megabytes, 2),
        plain('Minutes', lambda group: group.spread(lambda run: run.minutes).mean, 1),
    ]
    return SummaryTable([group.name for group in groups], columns)


def costs_table(groups: Sequence[Group]) -> SummaryTable:
    """vCLIMB's scores, and the costs as means over the later tasks. Old runs have no costs."""

    def cost(title: str, key: str, unit: float, tasks: slice, decimals: int) -> Column:
        means = []
        for group in groups:
            steps: list[Any] = [step for run in group.runs for step in run.steps[tasks]]
            values = [step.get('costs', {}).get(key) for step in steps]
            means.append(
                Spread(fmean(values) / unit, None) if values and None not in values else None
            )
        return Column(title, means, decimals)

    leading = dict.fromkeys(score for group in groups for score in group.leading_scores)
    later, last = slice(1, None), slice(-1, None)
    columns = [
        *(
            Column(f'{title} {score.upper()}', [group.summary(kind, score) for group in groups])
            for kind, title in _VCLIMB.items()
            for score in leading
        ),
        cost('Parameters (M)', 'parameters', 1e6, last, 2),
        cost('Added a task (k)', 'added', 1e3, later, 1),
        cost('Trained a task (k)', 'trained', 1e3, later, 1),
        cost('GFLOPs a prediction', 'gflops', 1, last, 2),
    ]
    return SummaryTable([group.name for group in groups], [c for c in columns if any(c.values)])


def as_text(table: SummaryTable) -> str:
    return align(table.rows()) + '\n'


def as_markdown(table: SummaryTable) -> str:
    # An underscore inside a word is no emphasis, and config names are full of them.
    special = re.compile(r'[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])')
    titles, *rows = table.rows(lambda text: special.sub(r'\\\g<0>', text))
    rule = ['---', *['---:'] * len(table.columns)]
    return ''.join(f'| {" | ".join(row)} |\n' for row in (titles, rule, *rows))


def as_latex(table: SummaryTable) -> str:
    """It needs the booktabs package."""
    titles, *rows = (
        ' & '.join(row) + r' \\'
        for row in table.rows(lambda text: text.translate(str.maketrans(_LATEX)))
    )
    start = r'\begin{tabular}{l' + 'r' * len(table.columns) + '}'
    lines = [start, r'\toprule', titles, r'\midrule', *rows, r'\bottomrule', r'\end{tabular}']
    return '\n'.join(lines) + '\n'


def as_csv(table: SummaryTable) -> str:
    """Numbers stay numbers, with each deviation in a column of its own."""
    columns = [['Method', *map(as_spreadsheet_text, table.names)]]
    for column in table.columns:
        means, deviations = zip(*(value or (None, None) for value in column.values), strict=True)
        for title, numbers in ((column.title, means), (f'{column.title} SD', deviations)):
            if any(number is not None for number in numbers):
                columns.append([title, *('' if x is None else f'{x:.7g}' for x in numbers)])
    text = StringIO()
    csv.writer(text, lineterminator='\n').writerows(zip(*columns, strict=True))
    return text.getvalue()
