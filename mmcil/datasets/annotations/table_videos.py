"""Finds the file that a table's row means."""

import os
from collections.abc import Sequence
from pathlib import Path

from mmcil.datasets.annotations.table_rows import Row
from mmcil.datasets.formats.catalog import clean_path
from mmcil.datasets.preparation.video_folder import VideoFolder, stem_of


def folder_beside(table: Path, rows: Sequence[Row]) -> VideoFolder:
    """The innermost folder that holds all files, if rows give paths. Else the table's own."""
    home = os.path.dirname(os.path.abspath(table))
    paths = {os.path.abspath(os.path.join(home, clean_path(row.video))) for row in rows}
    parents = {os.path.dirname(path) for path in paths if os.path.isfile(path)}
    common = os.path.commonpath(parents or [home])
    return VideoFolder(Path(home if Path(common).is_relative_to(home) else common))


def find_video(row: Row, folder: VideoFolder) -> str | None:
    """By its path, by the end of that path, or by its name and its class's folder."""
    listed = clean_path(row.video)
    # A file that is listed is a video, whatever its extension.
    inside = os.path.relpath(folder.path / listed, folder.path)
    if inside.split('/')[0] != os.pardir and os.path.isfile(folder.path / inside):
        return inside
    for name in filter(None, (listed, row.alias)):
        wanted = stem_of(name).split('/')
        overlaps = {one: _overlap(wanted, one) for one in folder.namesakes(name)}
        longest = max(overlaps.values(), default=0)
        fitting = [one for one, overlap in overlaps.items() if overlap == longest > 0]
        for hint in (row.label, row.split):
            fitting = [one for one in fitting if hint in stem_of(one).split('/')[:-1]] or fitting
        fitting = [one for one in fitting if Path(one).name == Path(name).name] or fitting
        if found := folder.only(name, fitting):
            return found
    return None


def _overlap(wanted: Sequence[str], video: str) -> int:
    """How many parts the shorter of two paths has, if the longer ends with them. Else 0."""
    pairs = list(zip(reversed(wanted), reversed(stem_of(video).split('/')), strict=False))
    return len(pairs) if all(one == other for one, other in pairs) else 0
