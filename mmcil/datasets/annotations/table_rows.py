"""The rows of a CSV or TSV table of videos, whatever its columns are called."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmcil.datasets.formats.split_names import SPELLINGS, split_named
from mmcil.datasets.formats.text_files import Line, column_key, read_table, whole_number
from mmcil.errors import UserError, some

# For each role, its names. One of an earlier tuple goes before one of a later.
_COLUMNS: dict[str, list[tuple[str, ...]]] = dict(
    video=[
        (
            'video',
            'path',
            'file',
            'file_name',
            'file_path',
            'video_path',
            'video_file',
            'clip_path',
        ),
        ('video_name', 'clip', 'clip_name'),
        ('youtube_id', 'video_id', 'clip_id'),
        ('name', 'id'),
    ],
    label=[
        ('label',),
        ('class', 'class_name', 'label_name', 'labels', 'category', 'action', 'activity', 'tag'),
    ],
    caption=[('caption',), ('captions', 'sentence', 'description', 'text')],
    split=[('split',), ('subset', 'partition', 'set')],
    group=[('group',), ('group_id',)],
)
_TIMES = ('timestart', 'timeend')


class Row(NamedTuple):
    """A video with its label, with one of its captions, or with both."""

    where: str  # For messages.
    video: str
    label: str | None = None
    caption: str | None = None
    split: str | None = None
    group: str | None = None
    alias: str | None = None  # Another name that its file may have.
    may_be_gone: bool = False  # Videos vanish from YouTube, so no copy of such a set is whole.


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """Returns notes for the user too."""
    content = ['label', 'caption', *_names('label')[1:], *_names('caption')[1:]]
    table = list(read_table(path, [_names('video'), content]))
    if not table:
        raise UserError(f'{path} has no row below its header.')
    header = list(filter(None, table[0][1]))
    columns = {role: key for role in _COLUMNS if (key := _column(path, role, header))}
    # Beside a label, a description is a remark.
    if 'label' in columns and columns.get('caption') != 'caption':
        columns.pop('caption', None)
    is_kinetics = columns['video'] == 'youtubeid' and set(_TIMES) <= set(header)
    rows = [_row(line, cells, columns, is_kinetics) for line, cells in table]
    unread = [key for key in header if key not in (*columns.values(), *_TIMES * is_kinetics)]
    return rows, [f'Left out the columns {some(unread, 20)} of {path.name}.'] if unread else []


def _names(role: str) -> list[str]:
    return [name for names in _COLUMNS[role] for name in names]


def _column(path: Path, role: str, header: Sequence[str]) -> str | None:
    for names in _COLUMNS[role]:
        found = [key for key in header if key in map(column_key, names)]
        if len(found) > 1:
            raise UserError(
                f'{path}: the columns {some(found)} could each give the {role}. Rename all but one.'
            )
        if found:
            return found[0]
    return None


def _row(
    line: Line, cells: Mapping[str, str], columns: Mapping[str, str], is_kinetics: bool
) -> Row:
    given = {role: cells[key] for role, key in columns.items()}
    if blank := [role for role in ('video', 'label', 'split') if given.get(role) == '']:
        raise line.error(f'the {blank[0]} is missing. Fill it in, or remove the row.')
    split = split_named(given.get('split', ''))
    if 'split' in given and split is None:
        raise line.error(f'{given["split"]!r} is no split. Write {SPELLINGS}.')
    label, group = (_without_decimals(given.get(role)) for role in ('label', 'group'))
    where = f'{line.path}, line {line.number}'
    row = Row(where, given['video'], label, given.get('caption'), split, group or None)
    if not is_kinetics:
        return row
    start, end = (whole_number(cells[key]) for key in _TIMES)
    if start is None or end is None:
        raise line.error('expected whole seconds under time_start and time_end.')
    clip = f'{row.video}_{start:06}_{end:06}'
    return row._replace(video=clip, alias=row.video, group=group or row.video, may_be_gone=True)


def _without_decimals(cell: str | None) -> str | None:
    """`3.0` is the label `3`, and `03` stays as it is."""
    number = whole_number(cell)
    return cell if number is None or str(cell).isdecimal() else str(number)
