"""Picks annotation files out of the files and folders that the user named."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

from mmcil.errors import UserError, some


def find_all(paths: Sequence[Path], pattern: str, in_folders: str | None = None) -> list[Path]:
    """Named files that match ``pattern``, or else those in named folders.

    ``in_folders`` narrows the search there, since official folders hold several splits.
    """
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f'There is no file or folder {some(missing)}.')
    named = _matching([path for path in paths if not path.is_dir()], pattern)
    inside = [file for path in paths if path.is_dir() for file in path.iterdir()]
    return named or _matching(inside, in_folders or pattern)


def find_files(paths: Sequence[Path], *patterns: str) -> list[Path]:
    """Each named file, and those in named folders that match one of ``patterns``."""
    folders = [path for path in paths if not path.is_file()]
    inside = (file for pattern in patterns for file in find_all(folders, pattern))
    return sorted({*filter(Path.is_file, paths), *inside})


def find_one(paths: Sequence[Path], pattern: str, in_folders: str | None = None) -> Path:
    found = find_all(paths, pattern, in_folders)
    if not found:
        raise UserError(f'--annotations has no {in_folders or pattern}. Looked in {some(paths)}.')
    if len(found) > 1:
        raise UserError(f'--annotations has several of {pattern}: {some(found)}. Name just one.')
    return found[0]


def _matching(files: Sequence[Path], pattern: str) -> list[Path]:
    visible = {file for file in files if not file.name.startswith('.')}
    return sorted(file for file in visible if fnmatch(file.name.lower(), pattern.lower()))
