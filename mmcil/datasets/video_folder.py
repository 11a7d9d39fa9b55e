"""Finds the video files below a folder."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mmcil.errors import UserError

EXTENSIONS = ('.avi', '.m4v', '.mkv', '.mov', '.mp4', '.mpeg', '.mpg', '.webm', '.wmv')


class VideoFolder:
    """The files below ``path``, through links too. Hidden files and folders are passed over."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise UserError(f'There is no folder of videos at {path}.')
        self.path = path
        self.files = sorted(_walk(path, '', (path.resolve(),)))
        self.videos = [name for name in self.files if name.lower().endswith(EXTENSIONS)]
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for name in self.videos:
            self._by_stem[_stem(name)].append(name)
            self._by_name[posixpath.basename(_stem(name))].append(name)

    def find(self, listed: str) -> str | None:
        """The file that a list means. A re-encoded copy counts, if it is the only one."""
        return self._only(listed, self._by_stem.get(_stem(listed), []))

    def find_anywhere(self, name: str) -> str | None:
        """The same for a name without a folder, whose file may be in any."""
        return self._only(name, self._by_name.get(_stem(name), []))

    def _only(self, listed: str, candidates: list[str]) -> str | None:
        if listed in candidates:
            return listed
        if len(candidates) > 1:
            raise UserError(
                f'{listed} could be {" or ".join(candidates)} in {self.path}. Keep one of them.'
            )
        return candidates[0] if candidates else None


def _stem(name: str) -> str:
    stem = posixpath.splitext(name)[0] if name.lower().endswith(EXTENSIONS) else name
    # macOS stores an accent apart from its letter, and editors join them.
    return unicodedata.normalize('NFC', stem)


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise UserError(f'Cannot read {folder}: {error.strerror}.') from error
    for entry in entries:
        if entry.name.startswith('.') or entry.name == '__MACOSX':
            continue
        if entry.is_file():
            yield prefix + entry.name
        elif entry.is_dir() and (real := Path(entry.path).resolve()) not in ancestors:
            yield from _walk(Path(entry.path), f'{prefix}{entry.name}/', (*ancestors, real))
