from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from mmaction.datasets.transforms import DecordDecode, DecordInit
from mmcv.transforms import BaseTransform

from mmcil.datasets.video.decord_limits import is_sought
from mmcil.registry import TRANSFORMS
from mmcil.runtime.stalls import note_progress


@TRANSFORMS.register_module()
class OrderedDecode(BaseTransform):
    """MMAction2's ``DecordDecode``, but it seeks only where that finds the right frame.

    In an AVI, an MPEG stream or a WMV, decord may land anywhere. In HMDB51's files it lands a few
    frames early, or back at the start. So these are read from their first frame on.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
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
