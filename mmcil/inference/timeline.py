"""Labels a long video stretch by stretch, in one pass that holds a window's frames at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from mmcil.frozen.events import WINDOW_SECONDS, Event, cells_of, events_by_clips, windows_of
from mmcil.inference.answers import Segment
from mmcil.inference.recognizer import Outputs, Recognizer
from mmcil.video.frames import Frames, stretch_numbers


class Window:
    """Some consecutive frames, as a video of their own. It shares ``decoded`` with the others."""

    def __init__(self, video: Frames, numbers: range, decoded: dict[int, np.ndarray]) -> None:
        self.fps, self.numbers = video.fps, numbers
        self._video, self._decoded = video, decoded
        self.taken: list[int] = []  # The numbers in the whole video of those last asked for.

    def __len__(self) -> int:
        return len(self.numbers)

    def frames(self, numbers: Iterable[int]) -> list[np.ndarray]:
        self.taken = [self.numbers[number] for number in numbers]
        for past in [number for number in self._decoded if number < self.numbers.start]:
            del self._decoded[past]
        missing = sorted(set(self.taken).difference(self._decoded))
        self._decoded.update(zip(missing, self._video.frames(missing), strict=True))
        # Copies, since some transforms work in place.
        return [self._decoded[number].copy() for number in self.taken]

    def close(self) -> None:
        pass


class Piece(NamedTuple):
    """A stretch of one answer, before any is rejected."""

    event: Event
    outputs: Outputs  # Their mean over it.


def label_timeline(
    recognizer: Recognizer, video: Frames, seconds: float | None, reject: bool | float | None = None
) -> tuple[list[Segment], Outputs]:
    """The segments, and the mean of the outputs over the whole video.

    Args:
        recognizer: The model.
        video: With its ``fps``.
        seconds: Of a window, if the user chooses.
        reject: As for ``Outputs.is_rejected``. A rejected piece gets no label.
    """
    if seconds is None and recognizer.has_stretches:
        pieces = _events(recognizer, video)
    else:
        pieces = _windows(recognizer, video, seconds or recognizer.clip_seconds or WINDOW_SECONDS)
    names, segments = dict(enumerate(recognizer.classes)), list[Segment]()
    whole: list[tuple[Outputs, float]] = []
    for (start, end, label, confidence), outputs in pieces:
        is_rejected = label in names and outputs.is_rejected(reject)
        segment = Segment(start, end, *((None,) if is_rejected else (names.get(label), confidence)))
        if segments and segments[-1].label == segment.label:
            segment = _joined(segments.pop(), segment)
        segments.append(segment)
        whole = [(_mean([*whole, (outputs, end - start or 1e-3)]), end or 1e-3)]
    return segments, whole[0][0]


def _joined(first: Segment, second: Segment) -> Segment:
    sure = [own for own in (first, second) if own.confidence is not None]
    total = sum((own.confidence or 0) * (own.end - own.start) for own in sure)
    seconds = sum(own.end - own.start for own in sure)
    return Segment(first.start, second.end, first.label, total / seconds if seconds else None)


def _events(recognizer: Recognizer, video: Frames) -> Iterator[Piece]:
    """For a model that has learned from stretches. Its windows are short, and do not overlap."""
    finder, seconds = recognizer.finder, len(video) / video.fps
    stretches = windows_of(seconds)
    frames = (stretch_numbers(*stretch, video.fps, len(video)) for stretch in stretches)
    answers, cells = [], []
    for outputs in recognizer.slide(Window(video, numbers, {}) for numbers in frames):
        answers.append(outputs._replace(features=None))
        if finder and outputs.features is not None:
            cells.append(finder.project(cells_of(outputs.features)))
    if finder:
        events = finder.find(np.concatenate(cells), seconds)
    else:
        scores = np.stack([outputs.scores for outputs in answers])
        events = events_by_clips(scores, seconds, recognizer.clip_seconds)
    starts, ends = np.transpose(stretches)
    for event in events:
        shares = np.minimum(ends, event.end) - np.maximum(starts, event.start)
        under = np.flatnonzero(shares >= min(shares.max(), 1e-9))
        yield Piece(event, _mean([(answers[row], max(shares[row], 1e-9)) for row in under]))


def _windows(recognizer: Recognizer, video: Frames, seconds: float) -> Iterator[Piece]:
    """Windows of about ``seconds`` overlap by half. Each half takes the mean of those over it."""
    # A whole number of frames between samples, so that neighbouring windows take the same ones.
    step = max(round(seconds * video.fps / recognizer.clip_frames), 1)
    length = min(step * recognizer.clip_frames, len(video))
    stride = step * max(recognizer.clip_frames // 2, 1)
    starts = range(0, len(video) - length + 1, stride)
    last = [len(video) - length] if starts[-1] + length < len(video) else []
    decoded: dict[int, np.ndarray] = {}
    windows = (Window(video, range(one, one + length), decoded) for one in chain(starts, last))
    answers = zip(chain(starts, last), recognizer.slide(windows), strict=True)
    for first, stop, outputs in _stretches(answers, length):
        label = int(outputs.scores.argmax())
        chances = outputs.scores if outputs.confidences is None else outputs.confidences
        start, end = round(first / video.fps, 3), round(stop / video.fps, 3)
        yield Piece(Event(start, end, label, float(chances[label])), outputs)


def _stretches(
    answers: Iterable[tuple[int, Outputs]], length: int
) -> Iterator[tuple[int, int, Outputs]]:
    """Each run of frames that lies under one set of windows, and those windows' mean."""
    covering: deque[tuple[int, Outputs]] = deque()
    done = 0
    for answer in chain(answers, [None]):
        while covering and (answer is None or done < answer[0]):
            end = covering[0][0] + length
            until = end if answer is None else min(end, answer[0])
            yield done, until, _mean([(outputs, 1) for _, outputs in covering])
            if (done := until) == end:
                covering.popleft()
        if answer is not None:
            covering.append(answer)


def _mean(weighted: list[tuple[Outputs, float]]) -> Outputs:
    outputs, weights = zip(*weighted, strict=True)
    fields = zip(*outputs, strict=True)
    return Outputs._make(None if one[0] is None else np.average(one, 0, weights) for one in fields)
