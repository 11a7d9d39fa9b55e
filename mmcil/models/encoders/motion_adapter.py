from torch import Tensor, nn
from torch.nn.functional import layer_norm

from mmcil.errors import require_count


class MotionAdapter(nn.Module):
    """Learns what moves, and where, from the patches that an early block of the encoder gives.

    A pooled feature says what is in a frame, and little of where. This adapter is a side branch,
    as in Sung et al. (NeurIPS 2022): its channels join the encoder's, and no gradient passes
    through the encoder, so the encoder's outputs can be kept.

    Args:
        tokens: The width of a token.
        patches: Those of a frame.
        block: The block whose output it reads, counting from 1.
        width: The directions in which it measures how far a patch is from its mean over the clip.
        channels: What it gives for each patch.
    """

    def __init__(
        self, tokens: int, patches: int, block: int = 3, width: int = 32, channels: int = 8
    ) -> None:
        require_count('block', block)
        require_count('width', width)
        require_count('channels', channels)
        super().__init__()
        self.block, self.out_channels = block, patches * channels
        self.down = nn.Linear(tokens, width, bias=False)
        self.up = nn.Linear(width, channels)

    def init_weights(self) -> None:
        self.down.reset_parameters()
        self.up.reset_parameters()

    def forward(self, patches: Tensor) -> Tensor:
        """``[N, T, patches, tokens]`` to ``[N, T, out_channels]``."""
        looks = self.down(patches)
        motion = self.up((looks - looks.mean(dim=1, keepdim=True)).abs()).flatten(2)
        # Over the whole clip, so that a frame with much motion stands out among the others.
        return layer_norm(motion, motion.shape[1:])
