"""How many clips pass the model side by side."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from mmcil.errors import UserError
from mmcil.runtime.console import warn

T = TypeVar('T')


class Batching:
    """Cuts clips into batches of at most ``size``, which is halved when a batch does not fit."""

    def __init__(self, size: int) -> None:
        self.size = size

    def run(
        self, work: Callable[[Sequence[T]], object], items: Sequence[T], undo: Callable[[], object]
    ) -> None:
        """Call ``work`` on each batch. After ``undo``, it may start again from the first."""
        while True:
            size = even_size(len(items), self.size)
            try:
                for start in range(0, len(items), size):
                    work(items[start : start + size])
                return
            except torch.OutOfMemoryError as error:
                if size == 1:
                    raise UserError(
                        "Condensing one clip does not fit in the GPU's memory. "
                        'Continue with --resume and --amp, or on a GPU that has more room.'
                    ) from error
            # Out here, since the error holds the tensors of the failed pass.
            self.size = -(-size // 2)
            warn(f"{size} clips did not fit in the GPU's memory, so condensing takes {self.size}.")
            undo()


def even_size(count: int, limit: int) -> int:
    """The smallest size that needs no more batches than ``limit`` does: 7 for 25 clips under 8."""
    batches = max(-(-count // limit), 1)
    return max(-(-count // batches), 1)
