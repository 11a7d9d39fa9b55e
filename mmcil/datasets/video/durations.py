"""How long videos are."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from mmcil.datasets.video.reader import VideoReader
from mmcil.errors import UserError

_MEASURED = 25


def typical_seconds(paths: Sequence[str]) -> float | None:
    """The median length of some of the videos. None if none of those says how fast it plays."""
    lengths = []
    for path in paths[:: len(paths) // _MEASURED + 1]:
        # Whatever trains on a video reports what is wrong with it.
        with suppress(UserError), VideoReader(path) as reader:
            lengths += [len(reader) / reader.fps] if reader.fps else []
    return round(median(lengths), 3) if lengths else None
