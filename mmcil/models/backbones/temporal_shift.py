"""TSM's shift in one copy. The stock one makes several, and loses the channels-last layout."""

from typing import Any

import torch
from mmaction.models.backbones.resnet_tsm import TemporalShift
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks


def use_channels_last(network: nn.Module) -> None:
    """Change a 2D network's layout, and give it shifts that keep that layout."""
    for module in network.modules():
        # Not the network as a whole: non-local blocks have 3D weights, which lack this layout.
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        elif isinstance(module, TemporalShift):
            module.__class__ = _LeanShift


class _LeanShift(TemporalShift):
    """In training it keeps no shifted copy, and shifts again in the backward pass."""

    def forward(self, maps: Tensor) -> Tensor:
        arguments = (self.num_segments, self.shift_div)
        shifted = temporal_shift(maps, *arguments)
        if not self.training:
            return self.net(shifted)
        # The hooks outlive this call, so they must not hold `shifted`.
        shifted_id, source = id(shifted), maps.detach()
        with saved_tensors_hooks(
            lambda saved: None if id(saved) == shifted_id else saved.detach(),
            lambda kept: temporal_shift(source, *arguments) if kept is None else kept,
        ):
            return self.net(shifted)


def temporal_shift(maps: Tensor, num_segments: int, shift_div: int) -> Tensor:
    """Give each frame of ``[N * T, C, H, W]`` some channels of the next and of the last."""
    if len(maps) % num_segments:
        raise ValueError(f'`num_segments` is {num_segments}, and there are {len(maps)} frames')
    fold = maps.shape[1] // shift_div
    return _Shift.apply(maps, num_segments, slice(0, fold), slice(fold, 2 * fold))


class _Shift(torch.autograd.Function):
    @staticmethod
    def forward(maps: Tensor, length: int, from_next: slice, from_last: slice) -> Tensor:
        shifted = maps.clone()
        source, target = maps.unflatten(0, (-1, length)), shifted.unflatten(0, (-1, length))
        target[:, :-1, from_next] = source[:, 1:, from_next]
        target[:, -1, from_next] = 0
        target[:, 1:, from_last] = source[:, :-1, from_last]
        target[:, 0, from_last] = 0
        return shifted

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.arguments = inputs[1:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        # The gradient takes the same road back.
        length, from_next, from_last = ctx.arguments
        return _Shift.apply(gradient, length, from_last, from_next), None, None, None
