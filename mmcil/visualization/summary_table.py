"""One row an experiment, as text, Markdown, CSV or LaTeX."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import StringIO

from mmcil.visualization.groups import Group, Spread
from mmcil.visualization.tables import align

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

    every = dict.fromkeys(score for group in groups for score in group.scores)
    leading = dict.fromkeys(score for group in groups for score in group.leading_scores)
    scores = [
        Column(f'{title} {score.upper()}', [group.summary(kind, score) for group in groups])
        for kind, title in _KINDS.items()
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
    # A spreadsheet would run a name that starts like a formula.
    names = [re.sub(r'^(?=\s*[-+=@])', "'", name) for name in table.names]
    columns = [['Method', *names]]
    for column in table.columns:
        means, deviations = zip(*(value or (None, None) for value in column.values), strict=True)
        for title, numbers in ((column.title, means), (f'{column.title} SD', deviations)):
            if any(number is not None for number in numbers):
                columns.append([title, *('' if x is None else f'{x:.7g}' for x in numbers)])
    text = StringIO()
    csv.writer(text, lineterminator='\n').writerows(zip(*columns, strict=True))
    return text.getvalue()
