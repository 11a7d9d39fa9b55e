import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from mmcil.errors import UserError, arguments, require_choice, require_count, require_positive, some
from mmcil.inference.answers import Prediction
from mmcil.inference.exported import ExportedRecognizer, is_export
from mmcil.inference.recognizer import Outputs, Recognizer
from mmcil.inference.timeline import label_timeline
from mmcil.runtime.launch import with_pytorch
from mmcil.video.frames import Video, is_frames, open_frames

#: The share of known classes' videos that ``reject=True`` keeps.
DEFAULT_KEPT = 0.9
_LONG_FACTOR, _LONG_SECONDS = 5, 5.0
_BATCH_SIZE = 8
T = TypeVar('T')


class Loaded(NamedTuple):
    """A video, decoded as far as the model needs it. A long one is decoded as it is labelled."""

    name: str
    inputs: Any
    is_long: bool = False


class Predictor:
    """A model that is loaded once, and then recognises or captions videos, from any thread.

    Args:
        run: A run's folder, a checkpoint, or a folder that ``mmcil export`` wrote.
        by: ``'head'``, or ``'nme'`` for the nearest class mean.
        top: How many of the best classes to give.
        reject: By default a video gets no label if it is plainly of no known class. A number is
            stricter, and is the share of known classes' videos that keep their label. True is
            0.9, and False labels every video.
        split_long: Give the ``segments`` of a video that lasts over 5 seconds, and over 5 times as
            long as a training video. False takes any video for one clip.
        trust: Run the stored config's ``custom_imports``, and build any type that it names.
        device: ``'cpu'``, ``'cuda'`` or ``'cuda:N'``. By default a GPU, if there is one.
        cfg_options: Overrides by dotted key.

    Attributes:
        classes: A recognizer's class names. A captioner has none.

    Example:
        >>> predictor = Predictor('runs/first', reject=True)
        >>> predictor('clip.mp4').label
        'wave'
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        *,
        by: str = 'head',
        top: int = 3,
        reject: bool | float | None = None,
        split_long: bool = True,
        trust: bool = False,
        device: str | None = None,
        cfg_options: Mapping[str, Any] | None = None,
    ) -> None:
        with arguments():
            require_choice('by', by, 'head', 'nme')
            require_count('top', top)
            require_choice('split_long', split_long, True, False)
            is_share = isinstance(reject, float) and 0 < reject < 1
            if not (is_share or isinstance(reject, bool | None)):
                raise ValueError(f'`reject` must be a share above 0 and below 1, not {reject!r}.')
        self._top, self._reject = top, DEFAULT_KEPT if reject is True else reject
        self.model: Any
        if not is_export(run):
            self.model = _load_run(run, by, trust, cfg_options, device)
        elif by != 'head' or cfg_options:
            raise UserError(f'{run} is an exported model, which has no class means and no config.')
        else:
            self.model = ExportedRecognizer(Path(run).expanduser(), device)
        self.classes: Sequence[str] = getattr(self.model, 'classes', ())
        typical = getattr(self.model, 'clip_seconds', None) if split_long else None
        self._longest = max(_LONG_FACTOR * typical, _LONG_SECONDS) if typical else inf
        if reject:
            self._require_calibrated(by)

    @overload
    def __call__(self, videos: list[Any]) -> Any: ...

    @overload
    def __call__(self, videos: Video) -> Prediction: ...

    def __call__(self, videos: Any) -> Any:
        """A ``Prediction`` for one video, or a list of them for a list of videos.

        A video is a path, a file's bytes, a binary file object, or RGB frames as uint8
        ``[frames, height, width, 3]``. One that does not load raises ``UserError``.
        """
        is_batch = getattr(videos, 'ndim', 0) == 5 or isinstance(videos, list | tuple)
        if not is_batch or (is_frames(videos) and isinstance(videos, list | tuple)):
            return self.answer([self.load(videos)])[0]
        batches = (videos[start:][:_BATCH_SIZE] for start in range(0, len(videos), _BATCH_SIZE))
        loaded = (list(map(self.load, batch)) for batch in batches)
        return [one for batch in _ahead(loaded) for one in self.answer(batch)]

    def timeline(
        self, video: Video, *, window: float | None = None, fps: float | None = None
    ) -> Prediction:
        """Label a long video stretch by stretch, in ``segments``.

        The other fields are of the whole video, which has a ``label`` if that fills most of it.

        Args:
            video: As for a call.
            window: The seconds that the model sees at a time. By default the model chooses.
            fps: Frames a second, for an array or a file that does not say.
        """
        with arguments():
            for name, value in dict(window=window, fps=fps).items():
                if value is not None:
                    require_positive(name, value)
        if not isinstance(self.model, Recognizer):
            raise UserError('This run captions videos, and a timeline is for a recognizer.')
        with closing(open_frames(video)) as frames:
            frames.fps = fps or frames.fps
            if not frames.fps:
                raise UserError('This video does not say how fast it plays. Give its `fps`.')
            segments, whole = label_timeline(self.model, frames, window, self._reject)
        found = self._prediction(_name_of(video), whole)
        seconds = sum(one.end - one.start for one in segments if one.label == found.label)
        label = found.label if 2 * seconds > segments[-1].end else None
        hint = None if window else self._unfindable()
        return replace(found, label=label, segments=segments, hint=hint)

    def embed(self, video: Video) -> np.ndarray:
        """The video's feature, as a float32 vector. Like videos have a high cosine.

        Args:
            video: As for a call.
        """
        with closing(open_frames(video)) as frames:
            return self.model.embed(self.model.prepare(frames)).astype(np.float32)

    def load(self, video: Video) -> Loaded:
        """The first half of a call, which decodes. It may run in another thread or process."""
        name, frames = _name_of(video), open_frames(video)
        is_long = bool(frames.fps) and len(frames) / frames.fps > self._longest
        if is_long and hasattr(video, 'read'):  # A pipe could not be read again.
            return Loaded(name, frames, is_long)
        with closing(frames):
            return Loaded(name, video if is_long else self.model.prepare(frames), is_long)

    def answer(self, videos: Sequence[Loaded]) -> list[Prediction]:
        """The second half, which runs the model on one batch."""
        clips = [one.inputs for one in videos if not one.is_long]
        answers = iter(self.model.answer(clips) if clips else ())
        if not isinstance(self.model, Recognizer):
            return [Prediction(one.name, **next(answers)) for one in videos]
        return [
            replace(self.timeline(one.inputs), video=one.name)
            if one.is_long
            else self._prediction(one.name, next(answers))
            for one in videos
        ]

    def _prediction(self, name: str, outputs: Outputs) -> Prediction:
        # Stable, so that a tie goes to the class that scoring would pick.
        best = np.argsort(-outputs.scores, kind='stable')[: self._top]
        scores = {self.classes[label]: float(outputs.scores[label]) for label in best}
        found = Prediction(name, self._label(outputs), scores)
        if outputs.confidences is None or outputs.unknown is None:
            return found
        confidence = float(outputs.confidences[best[0]])
        return replace(found, confidence=confidence, unknown=float(outputs.unknown))

    def _label(self, outputs: Outputs) -> str | None:
        if outputs.is_rejected(self._reject):
            return None
        return self.classes[int(outputs.scores.argmax())]

    def _unfindable(self) -> str | None:
        if (finder := self.model.finder) is None:
            return None
        if not (lost := [n for label, n in enumerate(self.classes) if label not in finder.labels]):
            return None
        return (
            f'It cannot find {some(lost)}, which no fully labelled recording has shown. '
            'With a `window`, it looks for every class.'
        )

    def _require_calibrated(self, by: str) -> None:
        if by != 'head' or not isinstance(self.model, Recognizer):
            raise UserError("Only a recognizer's head can reject a video.")
        if not self.model.is_calibrated:
            raise UserError(
                'This model is not calibrated, so it cannot tell an unknown video. The default '
                'starter needs 10 training videos, with two of one class: add some with `mmcil '
                'extend`. A model that trains its head needs validation videos, and the option '
                '`extra_parts.calibration.type=mmcil.Calibrator` during training.'
            )


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """A thread makes each item, none of which is None, while the one before it is used."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item


def _load_run(run: str | os.PathLike[str], *settings: Any) -> Any:
    """Imports on use, so that an exported model needs no PyTorch."""
    if not with_pytorch():
        raise UserError(
            f'{run} is not an exported model, and a run needs PyTorch, which is not installed. '
            'Name the folder that `mmcil export` wrote, or install all of mmcil.'
        )
    import mmcil.plugins  # noqa: F401
    from mmcil.inference.run_models import load_run

    return load_run(run, *settings)


def _name_of(video: object) -> str:
    name = video if isinstance(video, str | os.PathLike) else getattr(video, 'name', '')
    return os.fspath(name) if isinstance(name, str | os.PathLike) else ''
