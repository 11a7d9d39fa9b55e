"""Turns videos and their annotations into a data root."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mmcil.datasets.annotations.folder import read_class_folders
from mmcil.datasets.annotations.hmdb51 import read_hmdb51
from mmcil.datasets.annotations.sthv2 import read_sthv2
from mmcil.datasets.annotations.ucf101 import read_ucf101
from mmcil.datasets.catalog import Catalog, Video
from mmcil.datasets.data_root import write_data_root
from mmcil.datasets.splitting import hold_out
from mmcil.datasets.video_folder import VideoFolder
from mmcil.errors import UserError, some

_READERS: dict[str, Callable[[Sequence[Path]], Catalog]] = dict(
    ucf101=read_ucf101, hmdb51=read_hmdb51, sthv2=read_sthv2
)
KINDS = (*_READERS, 'folder')
DEFAULT_TEST_FRACTION = 0.2

# What would not come back the same from a line of a list. Surrogates are bytes that are not UTF-8.
_UNLISTABLE = re.compile(r'[\r\n\\\ud800-\udfff]|^\s|\s$|^$')


def prepare(
    kind: str,
    videos: Path,
    out: Path,
    annotations: Sequence[Path] = (),
    val_fraction: float = 0,
    test_fraction: float | None = None,
    seed: int = 0,
) -> tuple[Catalog, list[str]]:
    """Write a data root at ``out``. Returns what it lists, and notes for the user."""
    folder = VideoFolder(videos)
    if kind == 'folder':
        if annotations:
            raise UserError('`folder` takes no --annotations: the folders name the classes.')
        if test_fraction == 0:
            raise UserError('--test-fraction must be above 0: each task is scored.')
        catalog = read_class_folders(folder, test_fraction or DEFAULT_TEST_FRACTION, seed)
        others = sorted(set(folder.files) - set(folder.videos))
        notes = [f'Left out, as not videos: {some(others)}.'] if others else []
    else:
        if not annotations:
            raise UserError(f'`{kind}` needs --annotations: its official lists, or their folder.')
        if test_fraction is not None:
            raise UserError(f'--test-fraction is for `folder`. `{kind}` has an official test set.')
        catalog = _locate(_READERS[kind](annotations), folder)
        notes = (
            [] if catalog.train else ['No training videos are listed: this root can only score.']
        )
    _check(catalog)
    if val_fraction:
        train, val = hold_out(catalog.train, catalog.classes, val_fraction, key=(seed, 'val'))
        catalog = replace(catalog, train=train, val=val)
    write_data_root(out, catalog, videos)
    return catalog, notes


def _locate(catalog: Catalog, folder: VideoFolder) -> Catalog:
    """Replace each listed name with that of its file."""
    found = {video.path: folder.find(video.path) for video in catalog.train + catalog.test}
    files = {listed: file for listed, file in found.items() if file}
    if missing := [listed for listed in found if listed not in files]:
        raise UserError(
            f'{len(missing):,} of {len(found):,} listed videos are missing from {folder.path}: '
            f'{some(missing)}. Add them, or check --videos.'
        )
    return replace(
        catalog,
        train=[Video(files[path], label) for path, label in catalog.train],
        test=[Video(files[path], label) for path, label in catalog.test],
    )


def _check(catalog: Catalog) -> None:
    if not catalog.test:
        raise UserError('The annotations list no test videos.')
    paths = Counter(video.path for video in catalog.train + catalog.test)
    if repeated := [path for path, count in paths.items() if count > 1]:
        raise UserError(
            f'Listed twice, or for both training and testing: {some(repeated)}. List each once.'
        )
    if unlistable := [name for name in [*catalog.classes, *paths] if _UNLISTABLE.search(name)]:
        raise UserError(
            f'Rename {some(map(repr, unlistable))}. A name must be UTF-8, '
            'with no line break, no backslash and no space at either end.'
        )
