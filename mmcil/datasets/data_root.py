"""The data root: ``classes.txt``, a ``path label`` list for each split, and ``videos``."""

import os
from pathlib import Path

from mmcil.datasets import caption_file
from mmcil.datasets.catalog import Catalog, Video, class_names_of, clean_path, distinct
from mmcil.datasets.text_files import read_json, read_lines
from mmcil.errors import UserError, some
from mmcil.runtime.atomic import write_text

FORMAT_VERSION = 1
# The lists stay as MMAction2 reads them, so the version has a file of its own.
# A root written by hand may leave it out.
_VERSION_FILE = 'data_root.json'


def read_classes(root: Path) -> list[str]:
    path = root / 'classes.txt'
    if not path.is_file():
        raise UserError(
            f'{root} is not a data root: it has no classes.txt. '
            'Make one with `mmcil prepare`, and pass it as --data-root.'
        )
    _check_version(root / _VERSION_FILE)
    return class_names_of(read_lines(path))


def read_videos(path: Path, num_classes: int) -> list[Video]:
    if path.name == 'val.txt' and not path.exists():
        raise UserError(f'There is no {path}. `mmcil prepare --val-fraction 0.2` writes one.')
    lines = read_lines(path)
    videos = []
    for line in lines:
        name, label = line.split_label('a path and a label, as in `wave/01.mp4 0`')
        if label >= num_classes:
            raise line.error(
                f'label {label} is an unknown class. '
                f'classes.txt has {num_classes}, with labels 0 to {num_classes - 1}.'
            )
        videos.append(Video(clean_path(name), label))
    distinct((line, video.path) for line, video in zip(lines, videos, strict=True))
    return videos


def write_data_root(root: Path, catalog: Catalog, video_dir: Path | None) -> None:
    """Write the root, or complete one that agrees. Nothing is overwritten."""
    texts = {
        f'{split}.txt': ''.join(f'{path} {label}\n' for path, label in videos)
        for split, videos in catalog.splits.items()
    }
    if catalog.clips:
        texts[caption_file.NAME] = caption_file.captions_text(catalog.clips)
    texts[_VERSION_FILE] = f'{{"format_version": {FORMAT_VERSION}}}\n'
    # Last, because it is what marks a folder as a data root.
    texts['classes.txt'] = ''.join(f'{name}\n' for name in catalog.classes)

    link, target = root / 'videos', video_dir and video_dir.resolve()
    in_the_way = [name for name, text in texts.items() if _differs(root / name, text)]
    if os.path.lexists(link) and link.resolve() != target:
        in_the_way.append(link.name)
    if in_the_way:
        raise UserError(
            f'{root} already has another {some(in_the_way)}. Choose a new --out, or remove them.'
        )
    if not catalog.val:
        del texts['val.txt']
    try:
        root.mkdir(parents=True, exist_ok=True)
        if target and not link.exists():
            link.symlink_to(target, target_is_directory=True)
    except OSError as error:
        raise UserError(f'Cannot write to {root}: {error.strerror}.') from error
    for name, text in texts.items():
        write_text(root / name, text)


def _differs(path: Path, text: str) -> bool:
    return path.exists() and (not path.is_file() or path.read_bytes() != text.encode())


def _check_version(path: Path) -> None:
    if path.exists():
        content = read_json(path)
        version = content.get('format_version') if isinstance(content, dict) else None
        if version != FORMAT_VERSION:
            raise UserError(
                f'{path} gives format version {version!r}, and this mmcil reads '
                f'{FORMAT_VERSION}. Upgrade mmcil, or prepare the data again.'
            )
