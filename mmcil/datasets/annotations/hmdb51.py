"""HMDB51: one ``CLASS_test_split1.txt`` a class, with a flag behind each video."""

from collections.abc import Sequence
from pathlib import Path

from mmcil.datasets.annotations.finding import find_all
from mmcil.datasets.formats.catalog import Catalog, Video
from mmcil.datasets.formats.text_files import read_lines
from mmcil.errors import UserError, some

_UNUSED, _TRAIN, _TEST = 0, 1, 2


def read_hmdb51(paths: Sequence[Path]) -> Catalog:
    found = find_all(paths, '*_test_split?.txt', '*_test_split1.txt')
    if not found:
        raise UserError(f'--annotations has no CLASS_test_split1.txt. Looked in {some(paths)}.')
    files = {file.name[: -len('_test_split1.txt')]: file for file in found}
    if len(files) < len(found) or len({file.stem[-1] for file in found}) > 1:
        raise UserError('--annotations mixes several splits. Name the files of just one.')

    classes = sorted(files)
    videos: dict[int, list[Video]] = {_UNUSED: [], _TRAIN: [], _TEST: []}
    for label, name in enumerate(classes):
        for line in read_lines(files[name]):
            video, flag = line.split_label('a file name and a flag')
            if flag not in videos:
                raise line.error(f'the flag must be 0 (unused), 1 (train) or 2 (test), not {flag}.')
            videos[flag].append(Video(f'{name}/{video}', label))
    return Catalog(classes, train=videos[_TRAIN], test=videos[_TEST])
