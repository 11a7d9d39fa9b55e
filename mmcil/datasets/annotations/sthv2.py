"""Something-Something V2: ``labels.json``, ``train.json`` and ``validation.json``."""

from collections.abc import Sequence
from pathlib import Path

from mmcil.datasets.annotations.finding import find_all, find_one
from mmcil.datasets.formats.catalog import Catalog, Video
from mmcil.datasets.formats.text_files import is_label, read_json
from mmcil.errors import UserError


def read_sthv2(paths: Sequence[Path]) -> Catalog:
    """The protocol tests on the validation set. Without ``train.json`` the root can only score."""
    classes = _read_classes(find_one(paths, '*labels.json'))
    has_train = find_all(paths, '*train.json')
    return Catalog(
        classes,
        train=_read_list(find_one(paths, '*train.json'), classes) if has_train else [],
        test=_read_list(find_one(paths, '*validation.json'), classes),
    )


def _read_classes(path: Path) -> list[str]:
    labels = read_json(path)
    if isinstance(labels, dict) and all(is_label(str(label)) for label in labels.values()):
        by_label = {int(label): name for name, label in labels.items()}
        if sorted(by_label) == list(range(len(labels))):
            return [by_label[label] for label in range(len(labels))]
    raise UserError(f'{path} must map each class name to a label, from 0 and without gaps.')


def _read_list(path: Path, classes: Sequence[str]) -> list[Video]:
    labels = {name: label for label, name in enumerate(classes)}
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(f'{path} must hold a list of videos.')
    videos = []
    for number, entry in enumerate(entries, start=1):
        if not isinstance(entry, dict) or not {'id', 'template'} <= entry.keys():
            raise UserError(f'{path}, entry {number}: expected an "id" and a "template".')
        name = str(entry['template']).replace('[', '').replace(']', '')
        if name not in labels:
            raise UserError(
                f'{path}, video {entry["id"]}: {name!r} is an unknown class. '
                'The labels file does not list it.'
            )
        videos.append(Video(str(entry['id']), labels[name]))
    return videos
