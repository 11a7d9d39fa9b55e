"""Tables of videos with labels or captions: CSV, TSV, and JSON as COCO and VATEX have it."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmcil.datasets.annotations.caption_json import read_caption_json
from mmcil.datasets.annotations.finding import find_files
from mmcil.datasets.annotations.table_rows import Row, read_rows
from mmcil.datasets.annotations.table_videos import find_video, folder_beside
from mmcil.datasets.formats.catalog import (
    CaptionedVideo,
    CaptionSet,
    LabelledSet,
    LabelledVideo,
    clean_path,
)
from mmcil.datasets.formats.class_names import composed, sorted_classes
from mmcil.datasets.formats.split_names import split_of_file, with_test_split
from mmcil.datasets.preparation.video_folder import VideoFolder, stem_of
from mmcil.errors import UserError, some

# The one class of captions that come without a label.
_ONLY_CLASS = 'captions'


def read_tables(
    paths: Sequence[Path], given: VideoFolder | None
) -> tuple[LabelledSet | CaptionSet, VideoFolder | None]:
    """Also returns the folder of the videos. Captions may have none, given features."""
    files = find_files(paths, '*.csv', '*.tsv', '*.json')
    if not files:
        raise UserError(f'--annotations has no .csv, .tsv or .json. Looked in {some(paths)}.')
    rows, notes = _read_files(files)
    folder = given or folder_beside(files[0], rows)
    # A video's captions share one search.
    searches = {row._replace(where='', caption=None): row for row in rows}
    found = {search: find_video(search, folder) for search in searches}
    has_captions = rows[0].caption is not None
    has_videos = given is not None or not has_captions or any(found.values())
    if has_videos:
        notes += _missing([searches[one] for one, path in found.items() if not path], found, folder)
    else:
        notes.append(f'No listed video is in {folder.path}, so this root needs your own features.')
    by_path: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        path = found[row._replace(where='', caption=None)] if has_videos else clean_path(row.video)
        if path is not None:
            by_path[path].append(row)
    _require_agreement(by_path)
    if unlisted := [path for path in folder.videos if has_videos and path not in by_path]:
        notes.append(f'Left out, as not listed: {some(unlisted)}.')
    if has_captions:
        return _caption_set(by_path, notes), folder if has_videos else None
    videos = [
        LabelledVideo(path, str(row.label), row.split, row.group)
        for path, (row, *_) in by_path.items()
    ]
    return LabelledSet(videos, notes), folder


def _read_files(files: Sequence[Path]) -> tuple[list[Row], list[str]]:
    rows: list[Row] = []
    notes: list[str] = []
    for file in files:
        own, remarks = (read_caption_json if file.suffix.lower() == '.json' else read_rows)(file)
        if len(files) > 1 and own[0].split is None:
            own = [row._replace(split=split_of_file(file)) for row in own]
        for field in ('label', 'caption', 'split'):
            if rows and (getattr(rows[0], field) is None) != (getattr(own[0], field) is None):
                raise UserError(
                    f'Only one of {files[0]} and {file} gives a {field}. Name tables of one kind.'
                )
        rows += own
        notes += remarks
    return rows, notes


def _missing(rows: Sequence[Row], found: Mapping[Row, object], folder: VideoFolder) -> list[str]:
    if not rows:
        return []
    fault = (
        f'{len(rows):,} of {len(found):,} listed videos are missing from {folder.path}: '
        f'{some(row.video for row in rows)}.'
    )
    if all(row.may_be_gone for row in rows) and any(found.values()):
        return [f'{fault} They are left out.']
    advice = f'The first is on {rows[0].where}. Add them, remove their rows, or check --videos.'
    raise UserError(' '.join([fault, advice, *folder.notes()]))


def _require_agreement(by_path: Mapping[str, Sequence[Row]]) -> None:
    for path, (first, *others) in by_path.items():
        for field in ('label', 'split', 'group'):
            for other in others:
                one, another = getattr(first, field), getattr(other, field)
                if composed(str(one)) != composed(str(another)):
                    raise UserError(
                        f'{path} has the {field} {one!r} on {first.where}, and {another!r} on '
                        f'{other.where}. A video is read whole, and can have only one.'
                    )


def _caption_set(by_path: Mapping[str, Sequence[Row]], notes: list[str]) -> CaptionSet:
    firsts = {path: rows[0] for path, rows in by_path.items()}
    classes = sorted_classes(row.label or _ONLY_CLASS for row in firsts.values())
    labels = {name: label for label, name in enumerate(classes)}
    names = {path: posixpath.basename(stem_of(path)) for path in by_path}
    counts = Counter(names.values())
    videos = [
        CaptionedVideo(
            id=names[path] if counts[names[path]] == 1 else path.replace('/', '__'),
            label=labels[composed(row.label or _ONLY_CLASS)],
            captions=[one.caption or '' for one in by_path[path]],
            source=row.group or path,
            split=row.split,
            path=path,
        )
        for path, row in firsts.items()
    ]
    videos, remarks = with_test_split(videos)
    return CaptionSet(classes, videos, notes + remarks)
