from collections.abc import Callable

import torch
from torch import Tensor

from mmcil.runtime.digests import digest

_Activations = tuple[Tensor, ...]


class ActivationCache:
    """What a frozen network gave for each clip, by the clip's pixels. It is never saved.

    Args:
        max_bytes: Once it holds so much, further clips are encoded each time.
    """

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._known: dict[str, _Activations] = {}

    def __deepcopy__(self, memo: object) -> 'ActivationCache':
        """A teacher has the same frozen network."""
        return self

    def __call__(self, encode: Callable[[Tensor], _Activations], clips: Tensor) -> _Activations:
        found = [self._of(encode, clip) for clip in clips]
        return tuple(torch.cat(parts).to(clips.device) for parts in zip(*found, strict=True))

    def _of(self, encode: Callable[[Tensor], _Activations], clip: Tensor) -> _Activations:
        if (known := self._known.get(name := digest(clip.shape, [clip]))) is not None:
            return known
        # Alone and in float32, so that a resumed run gets the same wherever it first meets it.
        with torch.autocast(clip.device.type, enabled=False):
            found = tuple(one.cpu() for one in encode(clip))
        if (size := sum(one.nbytes for one in found)) <= self._room:
            self._known[name] = found
            self._room -= size
        return found
