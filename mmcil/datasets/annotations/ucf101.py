"""UCF101: ``classInd.txt``, ``trainlist01.txt`` and ``testlist01.txt``."""

from collections.abc import Sequence
from pathlib import Path

from mmcil.datasets.annotations.finding import find_one
from mmcil.datasets.formats.catalog import Catalog, Video, clean_path, distinct
from mmcil.datasets.formats.text_files import is_label, read_lines
from mmcil.errors import did_you_mean


def read_ucf101(paths: Sequence[Path]) -> Catalog:
    classes = _read_classes(find_one(paths, 'classInd.txt'))
    return Catalog(
        classes,
        train=_read_list(find_one(paths, 'trainlist*.txt', 'trainlist01.txt'), classes),
        test=_read_list(find_one(paths, 'testlist*.txt', 'testlist01.txt'), classes),
    )


def _read_classes(path: Path) -> list[str]:
    """The published class orders permute these indices, which are not the sorted names'."""
    entries = []
    for line in read_lines(path):
        fields = line.text.split(maxsplit=1)
        if len(fields) != 2 or not is_label(fields[0]):
            raise line.error(f'expected a number and a name, as in `3 Archery`: {line.text!r}.')
        entries.append((int(fields[0]), line, fields[1]))
    entries.sort(key=lambda entry: entry[0])
    for expected, (index, line, _) in enumerate(entries, start=1):
        if index != expected:
            raise line.error(
                f'classes count from 1 without gaps: expected {expected}, not {index}.'
            )
    return distinct((line, name) for _, line, name in entries)


def _read_list(path: Path, classes: Sequence[str]) -> list[Video]:
    """A video's folder is its class. Only training lists give the index as well."""
    labels = {name: label for label, name in enumerate(classes)}
    videos = []
    for line in read_lines(path):
        labelled = is_label(line.text.split()[-1])
        name, index = line.split_label('a path and a label') if labelled else (line.text, None)
        name = clean_path(name)
        folder = name.split('/')[0]
        if folder not in labels:
            raise line.error(
                f'{folder!r} is an unknown class: classInd.txt does not list it.'
                + did_you_mean(folder, classes)
            )
        if index not in (None, labels[folder] + 1):
            raise line.error(
                f'label {index}, but classInd.txt gives {folder} {labels[folder] + 1}.'
            )
        videos.append(Video(name, labels[folder]))
    return videos
