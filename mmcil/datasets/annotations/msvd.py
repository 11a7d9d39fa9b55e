"""MSVD's CSV or its ``id caption`` lines, and ``youtube_mapping.txt``."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from mmcil.datasets.annotations.finding import find_files
from mmcil.datasets.formats.catalog import CaptionedVideo, CaptionSet, distinct
from mmcil.datasets.formats.split_names import split_of_file
from mmcil.datasets.formats.text_files import read_lines, read_table, whole_number
from mmcil.errors import UserError, some

_COLUMNS = (['VideoID'], ['Start'], ['End'], ['Description'])
_CLIP_TIMES = re.compile(r'_\d+_\d+$')
_NUMBERED = re.compile(r'vid(\d{1,9})')


def read_msvd(paths: Sequence[Path]) -> CaptionSet:
    """All clips are of one class. A clip has two names where the mapping is given."""
    found = find_files(paths, '*.csv', '*.txt')
    mappings = [file for file in found if 'mapping' in file.name.lower()]
    files = [file for file in found if file not in mappings]
    if not files:
        raise UserError(f'--annotations has no .csv or .txt of captions. Looked in {some(paths)}.')
    short_names = {long: short for file in mappings for long, short in _read_mapping(file)}
    other_name = short_names | {short: long for long, short in short_names.items()}

    videos: dict[str, CaptionedVideo] = {}
    origins: dict[str, Path] = {}
    unmapped: dict[str, None] = {}
    for file in files:
        for name, caption in _read_csv(file) if file.suffix.lower() == '.csv' else _read_text(file):
            if mappings and name not in other_name:
                unmapped[name] = None
                continue
            short = short_names.get(name, name)
            if origins.setdefault(short, file) != file:
                raise UserError(
                    f'{name} has captions in both {origins[short]} and {file}. '
                    'Name files that do not overlap.'
                )
            if short not in videos:
                source = _CLIP_TIMES.sub('', other_name.get(short, short))
                split = split_of_file(file) or _split_of_number(short)
                videos[short] = CaptionedVideo(name, 0, [], source, split, other_name.get(name))
            videos[short].captions.append(caption)
    # The corpus describes clips that were gone before the videos were published.
    notes = [f'Left out, as not in {mappings[0].name}: {some(unmapped)}.'] if unmapped else []
    return CaptionSet(['msvd'], list(videos.values()), notes)


def _read_mapping(path: Path) -> list[tuple[str, str]]:
    lines = read_lines(path)
    pairs = []
    for line in lines:
        if len(fields := line.text.split()) != 2:
            raise line.error('expected two names, as in `mv89psg6zh4_33_46 vid1`.')
        pairs.append((fields[0], fields[1]))
    distinct((line, name) for line, pair in zip(lines, pairs, strict=True) for name in pair)
    return pairs


def _read_csv(path: Path) -> Iterator[tuple[str, str]]:
    for line, row in read_table(path, _COLUMNS):
        if row.get('language', 'English').lower() != 'english':
            continue
        start, end = whole_number(row['start']), whole_number(row['end'])
        if not row['videoid'] or start is None or end is None:
            raise line.error('expected a VideoID, and whole seconds under Start and End.')
        yield f'{row["videoid"]}_{start}_{end}', row['description']


def _read_text(path: Path) -> Iterator[tuple[str, str]]:
    for line in read_lines(path):
        # The published list starts with a few lines of comment.
        if not line.text.startswith('#'):
            name, *caption = line.text.split(maxsplit=1)
            if set(name) & set(',;"'):
                raise line.error(
                    f'expected an id and then a space or a tab, found {name[:80]!r}. '
                    'Save the file without commas, semicolons or quotes around its ids.'
                )
            yield name, ''.join(caption)


def _split_of_number(name: str) -> str | None:
    """The usual split: clips 1 to 1,200, the next 100, and the last 670."""
    if (match := _NUMBERED.fullmatch(name)) is None:
        return None
    return 'train' if int(match[1]) <= 1200 else 'val' if int(match[1]) <= 1300 else 'test'
