"""Points the global generators, which transforms and dropout use, at a keyed draw."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from mmcil.runtime.draws import draw


def reseed(*key: int | str) -> None:
    """Seed every generator, the GPU's included."""
    seed = draw(*key)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


@contextmanager
def seeded(*key: int | str) -> Iterator[None]:
    """Seed the CPU's generators for a block, and put them back after it."""
    seed = draw(*key)
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
