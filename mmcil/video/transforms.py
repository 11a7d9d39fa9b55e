"""The steps that mmcil adds to a video's pipeline, and the config key ``video_reader``."""

import mmcil.compat  # noqa: F401  # isort: skip

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from mmaction.datasets.transforms import DecordDecode, DecordInit
from mmcv.transforms import BaseTransform
from mmengine.config import Config
from PIL import Image

from mmcil.errors import UserError, config_key, require_choice, require_count
from mmcil.registry import TRANSFORMS
from mmcil.runtime.watchdog import note_progress
from mmcil.video.decord_limits import is_sought
from mmcil.video.frames import Frames, open_frames


@TRANSFORMS.register_module()
class OrderedDecode(BaseTransform):
    """MMAction2's ``DecordDecode``, but it seeks only where that finds the right frame.

    In an AVI, an MPEG stream or a WMV, decord may land anywhere. In HMDB51's files it lands a few
    frames early, or back at the start. So these are read from their first frame on.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        # On 25 MP4 files each of J-HMDB, UTD-MHAD's depth videos and the stills of UCF101, this
        # gave the same frames as PyAV, pixel for pixel.
        if is_sought(results['filename']):
            return DecordDecode().transform(results)
        numbers = np.ravel(results['frame_inds']).tolist()
        frames = frames_in_order(results['video_reader'], max(numbers) + 1)
        kept = {number: frame.asnumpy() for number, frame in enumerate(frames) if number in numbers}
        # Copies, since a repeated frame would be flipped twice in place.
        return with_frames(results, [kept[number].copy() for number in numbers])


def frames_in_order(reader: Any, count: int) -> Iterator[Any]:
    """The first frames of a decord reader that has not been used, with no seeking."""
    for _ in range(count):
        note_progress()
        yield reader.next()


def with_frames(results: dict[str, Any], imgs: list[np.ndarray]) -> dict[str, Any]:
    """What a decoding transform returns."""
    shape = imgs[0].shape[:2]
    return dict(results, video_reader=None, imgs=imgs, original_shape=shape, img_shape=shape)


def uses_decord(steps: Iterable[object]) -> bool:
    return any(isinstance(step, DecordInit) for step in steps)


def decord_seeks(steps: Iterable[object], path: str) -> bool:
    return any(
        isinstance(step, DecordDecode) or (isinstance(step, OrderedDecode) and is_sought(path))
        for step in steps
    )


@TRANSFORMS.register_module()
class VideoInit(BaseTransform):
    """Opens a video with PyAV, without reading it into memory.

    ``filename`` is a path, a file's bytes, a binary file object or an array of frames. With
    ``stretch``, a start and an end in seconds, later steps see only that part of it. The step
    adds ``video_reader``, ``total_frames`` and ``avg_fps``.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        reader = open_frames(results['filename'], results.get('stretch'))
        return dict(results, video_reader=reader, total_frames=len(reader), avg_fps=reader.fps)


@TRANSFORMS.register_module()
class VideoDecode(BaseTransform):
    """Decodes ``frame_inds`` to the upright RGB ``imgs`` that FFmpeg shows, and closes the file."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(reader := results.get('video_reader'), Frames):
            raise UserError('In a pipeline, mmcil.VideoDecode needs mmcil.VideoInit before it.')
        with closing(reader):
            return with_frames(results, reader.frames(np.ravel(results['frame_inds'])))


#: Where a frame is probed for motion along each side, from 0 to 1.
PROBES = (np.arange(64) + 0.5) / 64
_NOISE = 8  # Grey levels by which a pixel may change without any motion.


def centre_of_motion(probed: Any, places: Any) -> tuple[Any, Any]:
    """Its row and column, from 0 to 1. A still's is its middle. It takes arrays or tensors.

    Args:
        probed: ``[T, places, places]`` grey levels.
        places: Those of the rows, and of the columns.
    """
    amounts = (abs(probed[1:] - probed[:-1]) - _NOISE).clip(min=0).sum(0) + 0.02
    return tuple((amounts.sum(other) * places).sum() / amounts.sum() for other in (1, 0))


@TRANSFORMS.register_module()
class ResizeCrop(BaseTransform):
    """Scales the short side of ``imgs`` and takes the centre square, as encoders' processors do.

    Unlike MMAction2's ``Resize``, it smooths what it shrinks, and computes only what it keeps.

    Args:
        crop_size: Pixels a side.
        interpolation: ``'bilinear'`` or ``'bicubic'``, as Pillow has them.
        follow_motion: Take the square around what moves, so that a wide frame's sides count too.
    """

    def __init__(
        self, crop_size: int, interpolation: str = 'bilinear', follow_motion: bool = False
    ) -> None:
        require_choice('follow_motion', follow_motion, True, False)
        require_count('crop_size', crop_size)
        require_choice('interpolation', interpolation, 'bilinear', 'bicubic')
        self.crop_size, self.interpolation = crop_size, interpolation
        self.follow_motion = follow_motion

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size, method = self.crop_size, Image.Resampling[self.interpolation.upper()]
        sides = np.array(results['imgs'][0].shape[1::-1])
        scaled = sides * size // sides.min()
        corner = (scaled - size) // 2
        if self.follow_motion:
            rows, columns = ((PROBES * side).astype(int) for side in sides[::-1])
            probed = np.stack([img[rows[:, None], columns, 1] for img in results['imgs']])
            row, column = centre_of_motion(probed.astype(float), PROBES)
            corner = ((column, row) * scaled - size / 2 + 0.25).astype(int).clip(0, scaled - size)
        box = (*(corner * sides / scaled), *((corner + size) * sides / scaled))
        imgs = [Image.fromarray(img).resize((size, size), method, box) for img in results['imgs']]
        return dict(results, imgs=list(map(np.array, imgs)), img_shape=(size, size))


@TRANSFORMS.register_module()
class FiveCrop(BaseTransform):
    """Square crops of ``imgs`` at the four corners and the centre, one clip after another.

    TCD's protocol tests on these. MMAction2 has only three crops, or ten.

    Args:
        crop_size: Pixels a side.
    """

    def __init__(self, crop_size: int) -> None:
        require_count('crop_size', crop_size)
        self.crop_size = crop_size

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size = self.crop_size
        height, width = results['imgs'][0].shape[:2]
        bottom, right = height - size, width - size
        if min(bottom, right) < 0:
            raise ValueError(f'FiveCrop cannot cut {size} pixels from {width}x{height} frames')
        corners = [(0, 0), (0, right), (bottom, 0), (bottom, right), (bottom // 2, right // 2)]
        results['imgs'] = [
            frame[y : y + size, x : x + size] for y, x in corners for frame in results['imgs']
        ]
        results['img_shape'] = (size, size)
        return results


# Each reader's step that opens a video, and its steps that decode, the preferred one first.
_STEPS = dict(
    decord=('DecordInit', 'mmcil.OrderedDecode', 'DecordDecode'),
    pyav=('mmcil.VideoInit', 'mmcil.VideoDecode'),
)
# The arguments of decord's steps that say what PyAV does anyway. MMAction2's configs have them.
_TRUE_OF_PYAV = (('io_backend', 'disk'), ('num_threads', 1), ('mode', 'accurate'))


def apply_reader(cfg: Config) -> None:
    """Rewrite the pipelines in place, so that a stored config names the reader that it ran."""
    places = list(_pipelines(cfg))
    if (reader := cfg.get('video_reader')) is not None:
        with config_key('video_reader'):
            require_choice('video_reader', reader, *_STEPS, 'auto')
            if not any(_reader_of(step) for holder, key in places for step in holder[key]):
                raise ValueError('no pipeline has DecordInit or mmcil.VideoInit. Remove the key.')
            for holder, key in places:
                if reader == 'auto' and any(map(_asks_for_decord, holder[key])):
                    holder[key] = _switched(holder[key], 'decord')
                else:
                    holder[key] = _switched(holder[key], 'pyav' if reader == 'auto' else reader)
    for holder, key in places:
        own = {_reader_of(step): _name_of(step) for step in holder[key]}
        if own.keys() >= _STEPS.keys():
            raise UserError(
                f"A pipeline has both PyAV's step {own['pyav']} and decord's {own['decord']}. "
                'Choose one reader, with `video_reader=pyav` or `video_reader=decord`.'
            )


def require_pyav(cfg: Config) -> None:
    """For the commands that have no other reader."""
    with config_key('video_reader'):
        require_choice('video_reader', cfg.get('video_reader') or 'pyav', 'pyav', 'auto')


def with_reader(steps: Sequence[Any], reader: str) -> list[Any]:
    """``steps``, with those of the other reader replaced. Their arguments go with them."""
    (other,) = _STEPS.keys() - {reader}
    opening, *decoding = map(_name, _STEPS[other])
    swaps = {opening: _STEPS[reader][0], **dict.fromkeys(decoding, _STEPS[reader][1])}
    return [dict(type=swaps[name]) if (name := _name_of(step)) in swaps else step for step in steps]


def _switched(steps: Sequence[Any], reader: str) -> list[Any]:
    for step in steps:
        if _reader_of(step) not in (None, reader) and (lost := reader_arguments(step)):
            raise ValueError(
                f'{reader!r} replaces {_name_of(step)}, and has no use for its `{lost[0]}`. '
                'Remove that argument, or this key.'
            )
    return with_reader(steps, reader)


def reader_arguments(step: Mapping[str, Any]) -> list[str]:
    """Those of a reader's step that the other reader would not honour. Other steps have none."""
    given = [key for key in step if key not in ('type', '_scope_')] if _reader_of(step) else []
    return [key for key in given if (key, step[key]) not in _TRUE_OF_PYAV]


def _asks_for_decord(step: Any) -> bool:
    """Whether it is MMAction2's own way to decode, or has arguments that PyAV would drop."""
    name = _name_of(step)
    return name == 'DecordDecode' or (name == 'DecordInit' and len(step) > 1)


def _reader_of(step: Any) -> str | None:
    return next((key for key, own in _STEPS.items() if _name_of(step) in map(_name, own)), None)


def _pipelines(holder: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(holder, Mapping | Config):
        for key, value in holder.items():
            if str(key).endswith('pipeline') and isinstance(value, list | tuple):
                yield holder, key
            else:
                yield from _pipelines(value)
    elif isinstance(holder, list | tuple):
        for value in holder:
            yield from _pipelines(value)


def _name_of(step: Any) -> str:
    return _name(step.get('type', '')) if isinstance(step, Mapping) else ''


def _name(kind: Any) -> str:
    return getattr(kind, '__name__', str(kind)).rpartition('.')[2]
