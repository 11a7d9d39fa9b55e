"""Captions in COCO's layout, and in VATEX's."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmcil.datasets.annotations.table_rows import Row
from mmcil.datasets.formats.text_files import read_json
from mmcil.errors import UserError, some

_CLIP_TIMES = re.compile(r'_\d{6}_\d{6}$')


def read_caption_json(path: Path) -> tuple[list[Row], list[str]]:
    """Returns notes for the user too."""
    match content := read_json(path):
        case [_, *_]:
            return list(_vatex_rows(path, content)), []
        case {'annotations': [_, *_] as annotations}:
            return _coco_rows(path, content.get('videos', content.get('images', [])), annotations)
    raise UserError(
        f"{path} is neither in COCO's layout, with a list of `annotations`, nor in VATEX's, "
        "a list of `videoID` and `enCap`. For MSR-VTT's, use `mmcil prepare msrvtt`."
    )


def _vatex_rows(path: Path, entries: list[Any]) -> Iterator[Row]:
    for number, entry in enumerate(entries, start=1):
        where = f'{path}, entry {number}'
        match entry:
            case {'videoID': str(clip), 'enCap': [_, *_] as texts} if {*map(type, texts)} == {str}:
                source = _CLIP_TIMES.sub('', clip)
                row = Row(where, clip, group=source, alias=source, may_be_gone=True)
                yield from (row._replace(caption=text) for text in texts)
            case _:
                raise UserError(f'{where}: expected a `videoID`, and texts in a list `enCap`.')


def _coco_rows(path: Path, videos: Any, annotations: list[Any]) -> tuple[list[Row], list[str]]:
    names: dict[str, str] = {}
    for video in videos if isinstance(videos, list) else [videos]:
        match video:
            case {'id': int() | float() | str() as given} if (key := _id(given)) not in names:
                names[key] = str(video.get('file_name') or video.get('filename') or key)
            case _:
                raise UserError(f'{path}: each video needs an `id` of its own: {str(video)[:200]}.')
    rows = []
    for number, annotation in enumerate(annotations, start=1):
        where = f'{path}, annotation {number}'
        match annotation:
            case {'video_id': key, 'caption': str(text)} | {'image_id': key, 'caption': str(text)}:
                if names and _id(key) not in names:
                    raise UserError(f'{where}: no video has the id {key!r}.')
                rows.append(Row(where, names.get(_id(key), _id(key)), caption=text))
            case _:
                raise UserError(f'{where}: expected a `caption`, and an `image_id` or `video_id`.')
    silent = sorted(set(names.values()) - {row.video for row in rows})
    return rows, [f'Left out, as without a caption: {some(silent)}.'] if silent else []


def _id(value: object) -> str:
    """Some writers give each number a decimal point."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
