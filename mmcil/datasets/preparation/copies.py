"""Knows a video by its bytes, whatever it is called."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mmcil.datasets.formats.catalog import Catalog
from mmcil.errors import some
from mmcil.runtime.file_hashes import sha256_of

_SAMPLE_BYTES = 4096


def find_copies(folder: Path, names: Iterable[str]) -> list[list[str]]:
    """Each group of names below ``folder`` whose files are equal. An empty file equals none.

    Only files of one size are opened, and only those that agree in their middle are read whole.
    """
    groups = [sorted(set(names))]
    for mark in (os.path.getsize, _middle, sha256_of):
        groups = [alike for group in groups for alike in _alike(folder, group, mark)]
    return sorted(groups)


def copy_faults(catalog: Catalog, copies: Sequence[Sequence[str]]) -> list[str]:
    """A sentence for each video that is in several lists, or under several classes."""
    places: dict[str, list[tuple[str, str, int]]] = defaultdict(list)
    firsts = {name: group[0] for group in copies for name in group}
    for split, videos in catalog.splits.items():
        for path, label in videos:
            places[firsts.get(path, path)].append((path, split, label))
    faults = []
    for same in places.values():
        if len({split for _, split, _ in same}) > 1:
            listed = (f'{path} in {split}.txt' for path, split, _ in same)
            faults.append(f'One video is in several lists: {some(listed)}.')
        if len({label for *_, label in same}) > 1:
            listed = (f'{path} as {catalog.classes[label]!r}' for path, _, label in same)
            faults.append(f'One video is under several classes: {some(listed)}.')
    return faults


def joined_sources(sources: Mapping[str, str], copies: Sequence[Sequence[str]]) -> dict[str, str]:
    """Each path's source, where sources that share a video have become one."""
    if not copies:
        return dict(sources)
    # Imported on use, since every command's parser imports this module.
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(sources.values())
    for first, *others in copies:
        for other in others:
            sets.merge(sources[first], sources[other])
    names = {source: name for one in sets.subsets() for name in [min(one)] for source in one}
    return {path: names[source] for path, source in sources.items()}


def _alike(
    folder: Path, names: Sequence[str], mark: Callable[[Path], Hashable]
) -> Iterator[list[str]]:
    by_mark = defaultdict(list)
    for name in names:
        # A file that is gone or unreadable is named by whatever needs it.
        with suppress(OSError):
            by_mark[mark(folder / name)].append(name)
    return (group for value, group in by_mark.items() if value and len(group) > 1)


def _middle(path: Path) -> bytes:
    with path.open('rb') as file:
        file.seek(path.stat().st_size // 2)
        return hashlib.sha256(file.read(_SAMPLE_BYTES)).digest()
