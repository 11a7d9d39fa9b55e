"""A timeline as subtitles, which any player shows."""

from collections.abc import Iterable
from html import escape

from mmcil.inference.prediction import Segment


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
