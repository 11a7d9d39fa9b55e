"""Turns labelled videos into a catalog: numbers their classes, and splits them."""

from collections.abc import Mapping, Sequence

from mmcil.datasets.formats.catalog import Catalog, LabelledSet, Video
from mmcil.datasets.formats.class_names import composed, sorted_classes
from mmcil.datasets.formats.split_names import with_test_split
from mmcil.datasets.preparation.copies import copy_faults, find_copies, joined_sources
from mmcil.datasets.preparation.splits import Shares, source_by_name
from mmcil.datasets.preparation.video_folder import VideoFolder
from mmcil.errors import UserError, some


def labelled_catalog(
    listed: LabelledSet, folder: VideoFolder, shares: Shares
) -> tuple[Catalog, list[str]]:
    """For a folder or a table. Returns notes for the user too."""
    classes = sorted_classes(one.class_name for one in listed.videos)
    labels = {name: label for label, name in enumerate(classes)}
    # Sorted, so that a root does not depend on the order of rows.
    entries = sorted(listed.videos, key=lambda one: one.path)
    videos = [Video(one.path, labels[composed(one.class_name)]) for one in entries]
    sources = {one.path: one.group or source_by_name(one.path) for one in entries}
    notes, stated = list(listed.notes), None
    if not shares.resplit and {one.split for one in entries} - {None, 'train'}:
        entries, remarks = with_test_split(entries)
        notes += remarks
        stated = {one.path: one.split for one in entries}
    catalog, findings = _split(classes, videos, stated, sources, folder, shares)
    return catalog, notes + findings


def official_catalog(
    catalog: Catalog, folder: VideoFolder, shares: Shares
) -> tuple[Catalog, list[str]]:
    """For a data set's own lists, whose names are replaced with those of the files."""
    if not catalog.test:
        raise UserError('The annotations list no test videos.')
    found = {video.path: folder.find(video.path) for video in catalog.train + catalog.test}
    files = {listed: file for listed, file in found.items() if file}
    if missing := [listed for listed in found if listed not in files]:
        raise UserError(
            f'{len(missing):,} of {len(found):,} listed videos are missing from {folder.path}: '
            + ' '.join([f'{some(missing)}. Add them, or check --videos.', *folder.notes()])
        )
    videos = [Video(files[path], label) for path, label in catalog.train + catalog.test]
    stated = {files[one.path]: split for split, part in catalog.splits.items() for one in part}
    sources = {path: source_by_name(path) for path in stated}
    return _split(catalog.classes, videos, stated, sources, folder, shares)


def _split(
    classes: list[str],
    videos: Sequence[Video],
    stated: Mapping[str, str | None] | None,
    sources: Mapping[str, str],
    folder: VideoFolder,
    shares: Shares,
) -> tuple[Catalog, list[str]]:
    copies = find_copies(folder.path, sources)
    catalog = Catalog(classes, *shares.split(videos, stated, joined_sources(sources, copies)))
    notes = copy_faults(catalog, copies)
    if not catalog.train:
        return catalog, ['No training videos are listed: this root can only score.', *notes]
    for part, lack in (
        (catalog.train, 'No training video, so a run would stop at'),
        (catalog.test, 'No test video, so nothing will score'),
    ):
        if without := {video.label for video in videos} - {video.label for video in part}:
            notes.append(f'{lack}: {some(classes[label] for label in sorted(without))}.')
    return catalog, notes
