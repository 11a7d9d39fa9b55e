"""MSR-VTT's ``videodatainfo`` files, and its ``category.txt``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmcil.datasets.annotations.finding import find_all, find_one
from mmcil.datasets.formats.catalog import CaptionedVideo, CaptionSet, distinct
from mmcil.datasets.formats.text_files import read_json, read_lines, whole_number
from mmcil.errors import UserError, some

_CATEGORIES = (
    *('music', 'people', 'gaming', 'sports/actions', 'news/events/politics', 'education'),
    *('tv shows', 'movie/comedy', 'animation', 'vehicles/autos', 'howto', 'travel'),
    *('science/technology', 'animals/pets', 'kids/family', 'documentary', 'food/drink'),
    *('cooking', 'beauty/fashion', 'advertisement'),
)
_SPLITS = dict(train='train', validate='val', val='val', test='test')


def read_msrvtt(paths: Sequence[Path]) -> CaptionSet:
    files = find_all(paths, '*.json')
    if not files:
        raise UserError(f'--annotations has no .json file. Looked in {some(paths)}.')
    has_names = find_all(paths, '*.txt', 'category.txt')
    classes = _read_names(find_one(paths, '*.txt', 'category.txt')) if has_names else _CATEGORIES
    videos: dict[str, CaptionedVideo] = {}
    origins: dict[str, Path] = {}
    for path in files:
        for video in _read_file(path, len(classes)):
            if video.id in videos:
                raise UserError(
                    f'{video.id} is in both {origins[video.id]} and {path}. '
                    'Name files that do not overlap.'
                )
            videos[video.id], origins[video.id] = video, path
    return CaptionSet(list(classes), list(videos.values()))


def _read_names(path: Path) -> list[str]:
    entries = [
        (line, *line.split_label('a name and a number, as in `music 0`'))
        for line in read_lines(path)
    ]
    entries.sort(key=lambda entry: entry[2])
    for expected, (line, _, number) in enumerate(entries):
        if number != expected:
            raise line.error(f'categories count from 0, and number {expected} should come here.')
    return distinct((line, name) for line, name, _ in entries)


def _read_file(path: Path, num_classes: int) -> list[CaptionedVideo]:
    match read_json(path):
        case {'videos': list(entries), 'sentences': list(sentences)}:
            pass
        case _:
            raise UserError(f"{path} is not MSR-VTT's: it needs lists of `videos` and `sentences`.")
    videos: dict[str, CaptionedVideo] = {}
    for video in (_video(path, entry, num_classes) for entry in entries):
        if videos.setdefault(video.id, video) is not video:
            raise UserError(f'{path} has {video.id} twice among its `videos`. Remove one.')
    for sentence in sentences:
        match sentence:
            case {'video_id': str(clip_id), 'caption': str(caption)} if clip_id in videos:
                videos[clip_id].captions.append(caption)
            case _:
                raise UserError(
                    f'{path}: each of `sentences` needs a `caption`, and the `video_id` of one '
                    f'of `videos`. Found {str(sentence)[:200]}.'
                )
    return list(videos.values())


def _video(path: Path, entry: Any, num_classes: int) -> CaptionedVideo:
    match entry:
        case {'video_id': str(clip_id), 'category': given} if (
            label := whole_number(given)
        ) is not None:
            split = entry.get('split')
        case _:
            raise UserError(
                f'{path}: each of `videos` needs a `video_id` and a numbered `category`. '
                f'Found {str(entry)[:200]}.'
            )
    if not 0 <= label < num_classes:
        raise UserError(
            f'{path}: {clip_id} has the unknown category {label}. '
            f'There are 0 to {num_classes - 1}; a category.txt can name others.'
        )
    if split is not None and str(split) not in _SPLITS:
        raise UserError(f'{path}: {clip_id} has split {split!r}, not train, validate or test.')
    source = str(entry.get('url') or clip_id)
    return CaptionedVideo(clip_id, label, [], source, _SPLITS.get(split))
