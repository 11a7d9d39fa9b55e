"""What a run's recognizer and an exported one have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmcil.errors import UserError
from mmcil.frozen.events import EventFinder
from mmcil.video.frames import Frames


class Outputs(NamedTuple):
    """A recognizer's numbers for one clip.

    Attributes:
        scores: By class.
        confidences: Likewise. None without a calibration, as ``unknown`` is.
        unknown: The share of known classes' videos that look more familiar.
        features: ``[T, C]``, what the head has read. None for a head that reads more than that.
        nonsense: Above 0, the video is plainly of no known class. None if the model cannot tell.
    """

    scores: np.ndarray
    confidences: np.ndarray | None = None
    unknown: float | None = None
    features: np.ndarray | None = None
    nonsense: float | None = None

    def is_rejected(self, reject: bool | float | None) -> bool:
        """None rejects nonsense alone, and a share also what is more ``unknown`` than that."""
        if reject is False:
            return False
        return (self.nonsense or 0) > 0 or (self.unknown or 0) > (reject or 1)


class Recognizer(ABC):
    """Its methods may be called from several threads at once.

    Attributes:
        classes: Their names, in the order of the scores.
        clip_seconds: The typical length of its training videos, where that is known.
        clip_frames: The frames that it takes of a video.
        is_calibrated: Whether it gives ``confidences`` and ``unknown``.
        files: Those whose content tells it from any other model.
        has_stretches: Whether it has learned from stretches of recordings.
        finder: What finds events, if it has learned from fully labelled recordings.
    """

    classes: Sequence[str]
    clip_seconds: float | None
    clip_frames: int
    is_calibrated: bool
    files: Sequence[Path]
    has_stretches = False
    finder: EventFinder | None = None

    @abstractmethod
    def prepare(self, video: Frames) -> Any:
        """Decode what the model takes of a video."""

    @abstractmethod
    def answer(self, prepared: Sequence[Any]) -> list[Outputs]:
        """Run the model on a batch of what ``prepare`` gave."""

    def embed(self, prepared: Any) -> np.ndarray:
        if (features := self.answer([prepared])[0].features) is None:
            raise UserError(
                'This model gives no features. An export of release 0.2.0 must be made again.'
            )
        return features.mean(axis=0)

    def slide(self, windows: Iterable[Any]) -> Iterator[Outputs]:
        """The same for the overlapping windows of one video, in their order."""
        return (self.answer([self.prepare(window)])[0] for window in windows)
