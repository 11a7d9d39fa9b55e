"""A folder of class folders, which is its own annotation."""

from mmcil.datasets.annotations.folder_layout import CLASS, SPLIT, find_layout, parse_layout
from mmcil.datasets.formats.catalog import LabelledSet, LabelledVideo
from mmcil.datasets.formats.split_names import SPELLINGS, split_named
from mmcil.datasets.preparation.video_folder import VideoFolder
from mmcil.errors import UserError, some


def read_class_folders(folder: VideoFolder, layout: str | None = None) -> LabelledSet:
    folder.require_videos()
    places = {path: tuple(path.split('/')[:-1]) for path in folder.videos}
    levels = find_layout(set(places.values())) if layout is None else parse_layout(layout)
    pattern = '/'.join(levels)
    if loose := [path for path, place in places.items() if len(place) < len(levels)]:
        raise UserError(
            f'{folder.path} has videos outside any class folder: {some(loose)}. '
            f'Move each into a folder named after its class, as in {pattern}/.'
        )
    videos = []
    for path, place in places.items():
        names = dict(zip(levels, place, strict=False))
        split = split_named(names.get(SPLIT, ''))
        if SPLIT in names and split is None:
            raise UserError(f'{names[SPLIT]!r} in {path} is no split. Call it {SPELLINGS}.')
        videos.append(LabelledVideo(path, names[CLASS], split))
    notes = [f'Read the folders as {pattern}.'] if levels != [CLASS] else []
    if empty := folder.empty_folders():
        notes.append(f'Left out, as folders without a video: {some(empty, 20)}.')
    return LabelledSet(videos, notes + folder.notes())
