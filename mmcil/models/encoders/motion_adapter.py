import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from mmcil.errors import require_count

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
