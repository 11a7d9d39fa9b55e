"""What a run needs, beyond an epoch's checkpoint, to go on from within the next epoch."""

import random
from typing import Any, TypedDict

import numpy as np
import torch
from mmengine.dist import get_rank, get_world_size
from torch import nn

from mmcil.runtime.ranks import gather


class MidEpoch(TypedDict):
    iterations: int  # Those that are done.
    length: int  # Of the epoch.
    ranks: list[dict[str, Any]]  # Each one's generators, and its batch statistics.


def capture(model: nn.Module, iterations: int, length: int) -> MidEpoch:
    kind, words, *rest = np.random.get_state()
    own = dict(
        buffers={name: buffer.cpu() for name, buffer in model.named_buffers()},
        python=random.getstate(),
        numpy=(kind, np.asarray(words).tolist(), *rest),
        torch=torch.get_rng_state(),
        cuda=torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    )
    return MidEpoch(iterations=iterations, length=length, ranks=gather(own))


def restore(model: nn.Module, stopped: MidEpoch) -> None:
    """Another number of ranks keeps rank 0's statistics, and the epoch's own seeds."""
    if len(stopped['ranks']) != get_world_size():
        return
    own = stopped['ranks'][get_rank()]
    for name, buffer in model.named_buffers():
        # An earlier release may not have had a buffer that holds nothing.
        if buffer.numel():
            buffer.copy_(own['buffers'][name])
    random.setstate(own['python'])
    np.random.set_state(own['numpy'])
    torch.set_rng_state(own['torch'])
    if own['cuda'] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(own['cuda'])


def iterations_done(stopped: MidEpoch | None, length: int) -> int:
    """The same share of an epoch, whose length follows the batch size and the ranks."""
    return stopped['iterations'] * length // stopped['length'] if stopped else 0
