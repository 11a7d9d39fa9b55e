"""How a batch's inputs get from a loader's worker to the device."""

from typing import Any, NamedTuple

from mmengine.device import get_device
from torch import Tensor


class _Parcel(NamedTuple):
    """Pinning and copying would write out each repeat of an expanded tensor."""

    distinct: Tensor
    shape: tuple[int, ...]


def pack(inputs: Any) -> Any:
    """Keep one copy of what each sample's tensor repeats, such as an exemplar's frame."""
    if not isinstance(inputs, list) or not all(isinstance(one, Tensor) for one in inputs):
        return inputs
    return [
        _Parcel(one[tuple(slice(None if step else 1) for step in one.stride())], tuple(one.shape))
        for one in inputs
    ]


def unpack(inputs: Any) -> Any:
    """From pinned memory, the copies overlap with the GPU's work."""
    if not isinstance(inputs, list) or not isinstance(inputs[0], _Parcel):
        return inputs
    return [one.distinct.to(get_device(), non_blocking=True).expand(one.shape) for one in inputs]
