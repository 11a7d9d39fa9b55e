"""Tells which of a run's videos a user means by a path."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from mmcil.errors import UserError, some


class NamedVideo:
    """A run knows a video by its path below its data root, which is its key, and by its size.

    A file that exists names the video of its name and size, wherever it now lies. Any other path
    names the video whose key it ends with. ``PATH@BYTES`` gives the size of a file that is gone.

    Attributes:
        keys: Those that the path ends with.
    """

    def __init__(self, given: str | os.PathLike[str]) -> None:
        self.path, self._size = Path(given).expanduser(), 0
        if self.path.is_dir():
            raise UserError(f'{self.path} is a folder. Name its files, as in {self.path}/*.')
        if self.path.exists():
            self._size = self.path.stat().st_size
        elif match := re.fullmatch(r'(.+)@(\d+)', str(self.path)):
            self.path, self._size = Path(match[1]), int(match[2])
        parts = Path(os.path.abspath(self.path)).parts[1:]
        self.keys = ['/'.join(parts[start:]) for start in range(len(parts))]
        self._found: set[tuple[str, int]] = set()
        self._of_other_sizes: set[tuple[str, int]] = set()

    def names(self, key: str, size: int) -> bool:
        """Whether it is this video of the run. A ``size`` of 0 is unknown."""
        if _composed(self.path.name) != PurePosixPath(_composed(key)).name:
            return False
        ends_with_key = _composed(key) in map(_composed, self.keys)
        is_named = size == self._size if size and self._size else ends_with_key
        if is_named or ends_with_key:
            (self._found if is_named else self._of_other_sizes).add((key, size))
        return is_named

    def require_one(self, is_trained_on: bool) -> None:
        """Once it has been asked about all of the run's videos, stop unless it meant one."""
        if len({size for _, size in self._found if size}) > 1:
            raise UserError(
                f'{self.path} could be several videos. Name one: {_listed(self._found)}.'
            )
        if not self._found and self._of_other_sizes:
            raise UserError(
                f'{self.path} is not of the size that the run knows. If it has changed since, '
                f'name it as {_listed(self._of_other_sizes)}.'
            )
        if not self._found and not is_trained_on:
            raise UserError(
                f'The run has no record of {self.path}. Name a video by its file, or by the path '
                'that it has in its list, such as wave/01.mp4.'
            )


def any_names(videos: Sequence[NamedVideo], key: str, size: int) -> bool:
    """Each of them is asked, so that each knows what it has found."""
    answers = [video.names(key, size) for video in videos]
    return any(answers)


def _listed(videos: set[tuple[str, int]]) -> str:
    return some(f'{key}@{size}' for key, size in sorted(videos))


def _composed(name: str) -> str:
    return unicodedata.normalize('NFC', name)
