"""What a model makes of a video, and a timeline as subtitles."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any


@dataclass(frozen=True)
class Segment:
    """A stretch of a long video that has one label.

    Attributes:
        start: In seconds from the first frame.
        end: Likewise.
        label: Its class. It is None for background, and where no known class is seen.
        confidence: The mean probability that the model gives that label within the segment.
            By NME it is a cosine, and a rejected segment has none.
    """

    start: float
    end: float
    label: str | None
    confidence: float | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Prediction:
    """What a model makes of one video.

    Attributes:
        video: Its path. It is empty for a video that was not given by one.
        label: A recognizer's best class, by name. It is None for a long video that no class fills
            most of, and for one that is rejected as being of no known class.
        scores: Its best classes, the best first: probabilities by the head, or cosines by NME.
        caption: A captioner's sentence.
        confidence: The chance that the best class is right, if the video is of a known class.
            It is None for a model that is not calibrated, as ``unknown`` is.
        unknown: From 0 to 1, the share of known classes' videos that look more familiar.
        segments: The timeline of a long video, or of any where one was asked for.
        hint: Advice for the user, such as that a class cannot be found.
        is_stored: Whether the caption is a training caption, and not one that was written for
            this video. It is None for a model that stores no caption.
    """

    video: str
    label: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    caption: str | None = None
    confidence: float | None = None
    unknown: float | None = None
    segments: list[Segment] | None = None
    hint: str | None = None
    is_stored: bool | None = None


def as_record(prediction: Prediction) -> dict[str, Any]:
    """The fields that its kind of model fills."""
    names = ['video', 'label', 'scores', 'confidence', 'unknown']
    if prediction.caption is not None:
        names = ['video', 'caption']
    fields = asdict(prediction)
    names += [name for name in ('segments', 'is_stored') if fields[name] is not None]
    return {name: fields[name] for name in names}


def webvtt(segments: Iterable[Segment]) -> str:
    """The text of a ``.vtt`` file. A stretch of no known class has no cue."""
    cues = (
        f'{_time(one.start)} --> {_time(one.end)}\n{escape(" ".join(one.label.split()), False)}\n'
        for one in segments
        if one.label is not None
    )
    return '\n'.join(['WEBVTT\n', *cues])


def _time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f'{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}'
