import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

from mmcil.datasets import caption_file
from mmcil.datasets.data_root import read_classes, read_videos
from mmcil.datasets.feature_store import FeatureStore
from mmcil.datasets.probe import Finding, probe
from mmcil.datasets.video_folder import EXTENSIONS, VideoFolder
from mmcil.errors import UserError, require_count, some
from mmcil.runtime.console import show, track


def check(path: str | PathLike[str], *, workers: int | None = None) -> list[str]:
    """Decode every video, and return a sentence for each fault. Writes nothing.

    Args:
        path: A data root, or any folder of videos.
        workers: Processes that decode. By default one for each core, up to 16.
    """
    workers = min(os.cpu_count() or 1, 16) if workers is None else workers
    try:
        require_count('workers', workers)
    except ValueError as error:
        raise UserError(str(error)) from error
    root = Path(path).expanduser()
    if (root / 'classes.txt').exists() and (root / 'test.txt').exists():
        return _check_root(root, workers)
    videos = [root / name for name in VideoFolder(root).videos]
    if not videos:
        raise UserError(f'{root} holds no videos ({", ".join(EXTENSIONS)}).')
    return [one.fault for one in _probe(videos, workers) if one.fault]


def _check_root(root: Path, workers: int) -> list[str]:
    classes = len(read_classes(root))
    splits: dict[str, list[str]] = defaultdict(list)
    for name in ('train.txt', 'val.txt', 'test.txt'):
        # A root that can only score has an empty training list.
        if (root / name).exists() and (root / name).stat().st_size:
            for video in read_videos(root / name, classes):
                splits[video.path].append(name)
    faults: list[str] = []
    findings = [Finding(root / 'videos' / name) for name in splits]
    has_captions = (root / caption_file.NAME).exists()
    if has_captions:
        faults += _caption_faults(root, list(splits))
    if not has_captions or os.path.lexists(root / 'videos'):
        if not (root / 'videos').is_dir():
            raise UserError(f'There is no folder at {root / "videos"}. Link it to the videos.')
        findings = _probe([one.path for one in findings], workers)
    faults += [one.fault for one in findings if one.fault]
    return faults + list(_overlaps(splits, findings))


def _probe(videos: Sequence[Path], workers: int) -> list[Finding]:
    show(f'Decoding {len(videos):,} video(s).')
    found = {one.path: one for one in track(probe(videos, workers), len(videos), 'decoding')}
    return [found[path] for path in videos]


def _overlaps(splits: Mapping[str, list[str]], findings: Sequence[Finding]) -> Iterator[str]:
    """A video is one by its bytes, so a copy under another name is found too."""
    places: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for (name, lists), finding in zip(splits.items(), findings, strict=True):
        places[finding.sha256 or name] += [(name, one) for one in lists]
    for same in places.values():
        if len({split for _, split in same}) > 1:
            yield f'One video is in several lists: {some(f"{n} in {split}" for n, split in same)}.'


def _caption_faults(root: Path, videos: Sequence[str]) -> Iterator[str]:
    clips = caption_file.read_captions(root)
    for name in videos:
        if name not in clips:
            yield f'{root / caption_file.NAME} has no entry for {name}.'
    for store in FeatureStore.all_in(root):
        for clip in filter(None, map(clips.get, videos)):
            try:
                store.read(clip.id)
            except UserError as error:
                yield str(error)
