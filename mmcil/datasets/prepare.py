"""Turns videos and their annotations into a data root."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from mmcil.datasets.annotations.folder import read_class_folders
from mmcil.datasets.annotations.hmdb51 import read_hmdb51
from mmcil.datasets.annotations.msrvtt import read_msrvtt
from mmcil.datasets.annotations.msvd import read_msvd
from mmcil.datasets.annotations.sthv2 import read_sthv2
from mmcil.datasets.annotations.ucf101 import read_ucf101
from mmcil.datasets.catalog import Catalog, Video
from mmcil.datasets.data_root import write_data_root
from mmcil.datasets.prepare_captions import caption_catalog
from mmcil.datasets.splitting import DEFAULT_TEST_FRACTION, hold_out
from mmcil.datasets.video_folder import VideoFolder
from mmcil.errors import UserError, some

_READERS: dict[str, Callable[[Sequence[Path]], Catalog]] = dict(
    ucf101=read_ucf101, hmdb51=read_hmdb51, sthv2=read_sthv2
)
_CAPTION_READERS = dict(msrvtt=read_msrvtt, msvd=read_msvd)
KINDS = (*_READERS, 'folder', *_CAPTION_READERS)

# What would not come back the same from a line of a list. Surrogates are bytes that are not UTF-8.
_UNLISTABLE = re.compile(r'[\r\n\\\ud800-\udfff]|^\s|\s$|^$')


def prepare(
    kind: str,
    videos: Path | None,
    out: Path,
    annotations: Sequence[Path] = (),
    val_fraction: float | None = None,
    test_fraction: float | None = None,
    resplit: bool = False,
    seed: int = 0,
) -> tuple[Catalog, list[str]]:
    """Write a data root at ``out``. Returns what it lists, and notes for the user."""
    folder = None if videos is None else VideoFolder(videos)
    if kind == 'folder' and annotations:
        raise UserError('`folder` takes no --annotations: the folders name the classes.')
    if kind != 'folder' and not annotations:
        raise UserError(f'`{kind}` needs --annotations: its official lists, or their folder.')
    if test_fraction == 0:
        raise UserError('--test-fraction must be above 0: each task is scored.')
    if kind in _CAPTION_READERS:
        annotated = _CAPTION_READERS[kind](annotations)
        catalog, notes = caption_catalog(
            annotated, folder, resplit, val_fraction, test_fraction, seed
        )
        _check(catalog)
    else:
        if folder is None:
            raise UserError(f'`{kind}` needs --videos.')
        if resplit:
            raise UserError(f'--resplit is for {" and ".join(_CAPTION_READERS)}.')
        catalog, notes = _labelled_catalog(kind, folder, annotations, test_fraction, seed)
        _check(catalog)
        if val_fraction:
            train, val = hold_out(catalog.train, catalog.classes, val_fraction, key=(seed, 'val'))
            catalog = replace(catalog, train=train, val=val)
    write_data_root(out, catalog, videos)
    return catalog, notes


def _labelled_catalog(
    kind: str,
    folder: VideoFolder,
    annotations: Sequence[Path],
    test_fraction: float | None,
    seed: int,
) -> tuple[Catalog, list[str]]:
    if kind == 'folder':
        catalog = read_class_folders(folder, test_fraction or DEFAULT_TEST_FRACTION, seed)
        others = sorted(set(folder.files) - set(folder.videos))
        return catalog, [f'Left out, as not videos: {some(others)}.'] if others else []
    if test_fraction is not None:
        raise UserError(f'--test-fraction is not for `{kind}`, which has an official test set.')
    catalog = _locate(_READERS[kind](annotations), folder)
    notes = [] if catalog.train else ['No training videos are listed: this root can only score.']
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
    paths = Counter(video.path for videos in catalog.splits.values() for video in videos)
    if repeated := [path for path, count in paths.items() if count > 1]:
        raise UserError(
            f'Listed twice, or for both training and testing: {some(repeated)}. List each once.'
        )
    if unlistable := [name for name in [*catalog.classes, *paths] if _UNLISTABLE.search(name)]:
        raise UserError(
            f'Rename {some(map(repr, unlistable))}. A name must be UTF-8, '
            'with no line break, no backslash and no space at either end.'
        )
