"""Fills each class's room with its best videos, whose sizes are unknown until they are made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, zip_longest
from math import inf

from mmcil.memory.making import Made
from mmcil.structures import Sample


@dataclass
class Opening:
    """One class's ``videos``, the best first, and the bytes that they may take."""

    videos: Sequence[Sample]
    room: float
    made: list[Made] = field(default_factory=list)

    def next_videos(self) -> Sequence[Sample]:
        """As many as are likely to fit, so that little is condensed in vain."""
        waiting = self.videos[len(self.made) :]
        if self.room == inf:
            return waiting
        if not self.made:
            return waiting[:1]
        used = sum(one.record.size for one in self.made)
        return waiting[: max(int((self.room - used) * len(self.made) // max(used, 1)), 0)]

    def taken(self) -> list[Made]:
        """Those that fit, and always the first: older exemplars make way for it."""
        ends = accumulate(one.record.size for one in self.made)
        return self.made[: max(sum(end <= self.room for end in ends), 1)]


def fill(
    openings: Sequence[Opening], make: Callable[[Sequence[Sample]], list[Made]], at_once: bool
) -> None:
    """Make exemplars in rounds over all classes, or else ``at_once`` of all their videos."""
    while asked := [
        (opening, video)
        for opening in openings
        for video in (opening.videos[len(opening.made) :] if at_once else opening.next_videos())
    ]:
        for (opening, _), made in zip(asked, make([video for _, video in asked]), strict=True):
            opening.made.append(made)


def keys_in_turn(openings: Sequence[Opening]) -> list[str]:
    """The keys of each class's best video, then of each one's second, and so on."""
    turns = zip_longest(*(opening.videos for opening in openings))
    return [video.key for turn in turns for video in turn if video is not None]
