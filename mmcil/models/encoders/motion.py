"""Two accounts of how a clip moves, which an encoder's pooled feature lacks."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, layer_norm, pad

from mmcil.errors import require_count

# These were chosen by cross-validation on the training clips of UTD-MHAD and GRID.
_PIXELS, _CELLS, _MOMENTS = 28, 5, 4
_SPACE_REACH, _TIME_REACH = 2.0, 1.7  # From the grid's middle to its edge, in deviations.
_LENGTH = 8.0
# In normalised pixels: an edge of two grey levels, and a change of a fiftieth of one.
_FAINT_EDGE, _FAINT_CHANGE = 0.035, 3e-4
#: Two signs of change and four directions, in each cell of the grid.
HISTOGRAM_CHANNELS = 6 * _MOMENTS * _CELLS**2


@torch.no_grad()
def motion_histograms(clips: Tensor) -> Tensor:
    """Normalised ``[N, T, 3, H, W]`` clips to ``[N, HISTOGRAM_CHANNELS]``. A still has zeros.

    They say where and when a clip grows brighter or darker, and which way its edges move. The grid
    is laid over the motion itself, so a person may stand anywhere, and begin early or late.
    """
    grey = avg_pool2d(clips.float().mean(dim=2), max(clips.shape[-1] // _PIXELS, 1))
    change = grey[:, 1:] - grey[:, :-1]
    between = pad((grey[:, 1:] + grey[:, :-1]) / 2, (1, 1, 1, 1), 'replicate')
    across = (between[..., 1:-1, 2:] - between[..., 1:-1, :-2]) / 2
    down = (between[..., 2:, 1:-1] - between[..., :-2, 1:-1]) / 2
    flow = -change * (across**2 + down**2 + _FAINT_EDGE**2).rsqrt()
    signed = torch.stack([change, flow * across, flow * down], dim=1)
    maps = torch.cat([signed, -signed], dim=1).relu()

    amount = change.abs().clamp_min(1e-6)
    (time, duration), (row, height), (column, width) = (
        _mean_and_deviation(amount.sum(dim=others)) for others in ((2, 3), (1, 3), (1, 2))
    )
    reach = _SPACE_REACH * ((height**2 + width**2) / 2).sqrt()
    times = _bells(maps.shape[2], _MOMENTS, time, _TIME_REACH * duration)
    rows = _bells(maps.shape[3], _CELLS, row, reach)
    columns = _bells(maps.shape[4], _CELLS, column, reach)
    pooled = (times[:, None] @ maps.flatten(3)).reshape(len(maps), -1, *maps.shape[3:])
    cells = (rows[:, None] @ pooled @ columns[:, None].mT).flatten(1)
    total = cells.sum(dim=1, keepdim=True) + _FAINT_CHANGE * HISTOGRAM_CHANNELS
    return _LENGTH * (cells / total).sqrt()


def _places(count: int, like: Tensor) -> Tensor:
    return (torch.arange(count, device=like.device) + 0.5) / count


def _mean_and_deviation(amounts: Tensor) -> tuple[Tensor, Tensor]:
    """Each ``[N, 1]``, along an axis that runs from 0 to 1."""
    shares, places = amounts / amounts.sum(dim=1, keepdim=True), _places(amounts.shape[1], amounts)
    mean = (shares * places).sum(dim=1, keepdim=True)
    return mean, (shares * (places - mean) ** 2).sum(dim=1, keepdim=True).sqrt()


def _bells(length: int, cells: int, middle: Tensor, reach: Tensor) -> Tensor:
    """``[N, cells, length]``. They overlap, so that a small shift changes little."""
    centres = middle + (2 * _places(cells, middle) - 1) * reach
    deviation = (1.2 * reach / cells).clamp_min(0.4 / length)[..., None]
    gaps = (_places(length, middle) - centres[..., None]) / deviation
    return (-(gaps**2) / 2).exp() / (deviation * length * math.sqrt(2 * math.pi))


# The first spread of its outputs. That of a CLIP feature's channels is about 1.
_GAIN = 1.5


class MotionAdapter(nn.Module):
    """Measures how much each patch changes from frame to frame, in some blocks of the encoder.

    A pooled feature says what is in a frame, and little of where and when it moves. This adapter
    is a side branch, as in Sung et al. (NeurIPS 2022): its channels join the encoder's, and no
    gradient passes through the encoder, so the encoder's outputs can be kept. It learns which of
    a token's channels count, how much each block does, and two weightings of time.

    Args:
        width: The channels of a token.
        patches: Those of a frame.
        frames: Those of a clip.
        blocks: The blocks whose outputs it reads, counting from 1.
    """

    def __init__(
        self, width: int, patches: int, frames: int, blocks: Sequence[int] = (1, 3, 6, 9)
    ) -> None:
        require_count('num_segments', frames, minimum=3)
        if not blocks:
            raise ValueError('`blocks` must name at least one block.')
        for block in blocks:
            require_count('blocks', block)
        super().__init__()
        self.blocks = sorted(set(blocks))
        self.out_channels = 2 * len(self.blocks) * patches
        self.channel_logits = nn.Parameter(torch.zeros(len(self.blocks), width, 1))
        self.log_gains = nn.Parameter(torch.full([len(self.blocks), 1, 1], math.log(_GAIN)))
        # At first, the whole clip alike, and its ends against its middle.
        ends = torch.linspace(-1, 1, frames).square()
        ends = (ends - ends.mean()) / ends.std()
        self.times = nn.Parameter(torch.stack([torch.ones(frames), ends], dim=1))

    def changes(self, patches: Tensor) -> Tensor:
        """The part that does not learn. ``[N, T, blocks, patches, width]`` keeps its shape."""
        return patches.diff(dim=1, prepend=patches[:, 1:2]).square().half()

    def forward(self, changes: Tensor) -> Tensor:
        """From what ``changes`` gave to ``[N, T, out_channels]``."""
        amounts = (changes.float() @ self.channel_logits.softmax(dim=1) + 1e-6).sqrt()[..., 0]
        # Over a block's whole clip, so that a frame with much motion stands out among the others.
        by_block = amounts.transpose(1, 2)
        motion = (layer_norm(by_block, by_block.shape[2:]) * self.log_gains.exp()).transpose(1, 2)
        return (motion.flatten(2)[..., None] * self.times[:, None]).flatten(2)
