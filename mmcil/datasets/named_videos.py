"""Tells which of a run's videos a user means by a path."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from mmcil.errors import UserError


class NamedVideos:
    """A run knows a video by its path below its data root, which is its key, and by its size.

    A path names the video whose key it ends with. A file that exists must also have that video's
    size, and then need only have its name, so that it may have been moved.

    Attributes:
        paths: All that were given.
        unmatched: The paths that have named no video so far.
    """

    def __init__(self, paths: Sequence[str | os.PathLike[str]]) -> None:
        self._sizes: dict[Path, int | None] = {}
        for path in (Path(one).expanduser() for one in paths):
            if path.is_dir():
                raise UserError(f'{path} is a folder. Name its files, as in {path}/*.')
            self._sizes[path] = path.stat().st_size if path.exists() else None
        self.paths = self.unmatched = list(self._sizes)

    def possible_keys(self, path: Path) -> list[str]:
        parts = Path(os.path.abspath(path)).parts[1:]
        return ['/'.join(parts[start:]) for start in range(len(parts))]

    def __call__(self, key: str, size: int) -> bool:
        """Whether a path names this video. A ``size`` of 0 is unknown."""
        found = [path for path in self._sizes if self._names(path, _composed(key), size)]
        self.unmatched = [path for path in self.unmatched if path not in found]
        return bool(found)

    def _names(self, path: Path, key: str, size: int) -> bool:
        if _composed(path.name) != PurePosixPath(key).name:
            return False
        if size and self._sizes[path] is not None:
            return size == self._sizes[path]
        return key in map(_composed, self.possible_keys(path))


def _composed(name: str) -> str:
    return unicodedata.normalize('NFC', name)
