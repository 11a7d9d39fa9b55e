from torch import Tensor
from torch.nn.functional import normalize

from mmcil.runtime.console import warn

# A batch counts as collapsed below this share of the task's first spread.
_SHARE = 0.1
# So many in a row, since one small batch may happen to hold like videos.
_BATCHES = 3


class CollapseAlarm:
    """Warns once if training makes all videos' features point the same way.

    Too high a rate does that within a few steps, and the loss of a cosine head stays finite.
    A batch's spread is 1 less the mean cosine between its videos' features.
    """

    def __init__(self) -> None:
        self._latest: Tensor | None = None
        self._first: float | None = None
        self._low_batches = 0

    def watch(self, features: Tensor) -> None:
        """Take a training batch's ``[N, C]`` features."""
        if len(features) < 2 or self._low_batches == _BATCHES:
            return
        # One batch late, since reading the present one would make the host wait for a GPU.
        if self._latest is not None:
            self._judge(self._latest.item())
        self._latest = normalize(features).var(dim=0).sum()

    def _judge(self, spread: float) -> None:
        if self._first is None:
            self._first = spread
        self._low_batches = self._low_batches + 1 if spread < _SHARE * self._first else 0
        if self._low_batches == _BATCHES:
            warn(
                "the features have collapsed: the mean cosine between different videos' has risen "
                f'from {1 - self._first:.3f} to {1 - spread:.3f}. Pretrained weights seldom '
                'recover from that. Start again with a lower learning rate, or with a longer '
                '`train_cfg.base_task.warmup_iters`.'
            )
