"""Holds out a share of each class."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from mmcil.datasets.catalog import Video
from mmcil.errors import UserError
from mmcil.runtime.draws import Key, draw

DEFAULT_TEST_FRACTION = 0.2

# What follows the source video's name in a clip of UCF101, and of HMDB51.
_CLIP_SUFFIX = re.compile(r'((?<=_g\d\d)_c\d\d|_[a-z]_[a-z]{2}_np\d+_[a-z]{2}_[a-z]{3}_\d+)\.\w+$')


def source_by_name(path: str) -> str:
    return _CLIP_SUFFIX.sub('', path)


def hold_out(
    videos: Sequence[Video],
    classes: Sequence[str],
    fraction: float,
    key: Key,
    source_of: Callable[[str], str] = source_by_name,
) -> tuple[list[Video], list[Video]]:
    """Split ``videos`` into those kept and about ``fraction`` held out.

    Each class is drawn alone, so adding a class moves no other's videos, and has videos on
    both sides. Clips cut from one source video are near copies, and stay together,
    even across classes: they are drawn with the class of the first.
    """
    by_class: dict[int, dict[str, list[Video]]] = defaultdict(lambda: defaultdict(list))
    first_labels: dict[str, int] = {}
    for video in videos:
        source = source_of(video.path)
        by_class[first_labels.setdefault(source, video.label)][source].append(video)

    held: set[Video] = set()
    for label, sources in by_class.items():
        if len(sources) < 2:
            raise UserError(
                f'Class {classes[label]!r} cannot be split: '
                f'it has only one source video, {next(iter(sources))}. Add more.'
            )
        wanted = fraction * sum(map(len, sources.values()))
        taken: list[Video] = []
        for source in sorted(sources, key=lambda source: draw(*key, source))[:-1]:
            if taken and len(taken) + len(sources[source]) / 2 > wanted:
                break
            taken += sources[source]
        held.update(taken)
    return [v for v in videos if v not in held], [v for v in videos if v in held]
