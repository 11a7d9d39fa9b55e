from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.device import get_device

from mmcil.errors import UserError, config_key
from mmcil.extraction.base import Extractor
from mmcil.registry import EXTRACTORS, build_part
from mmcil.runtime.precision import Precision
from mmcil.runtime.seeding import seeded


class Stream:
    """An extractor at work, for a data root's videos and for a new one alike.

    Attributes:
        pipeline: Loads the clips that ``describe`` takes.
        digest: The extractor's.
    """

    def __init__(self, name: str, config: Mapping[str, Any], precision: Precision) -> None:
        self._name = name
        self._precision = precision
        # Random weights must be the same on all ranks, after a stop, and in predicting.
        with seeded('extractor', name), config_key(f'extractors.{name}'):
            extractor = build_part(config, EXTRACTORS, Extractor)
        self._extractor = extractor.to(get_device()).eval()
        self.pipeline = Compose(extractor.pipeline)
        self.digest: str | None = extractor.digest

    @torch.no_grad()
    def describe(self, clips: torch.Tensor, video: str) -> np.ndarray:
        """One video's float32 ``[rows, D]`` features."""
        try:
            with self._precision.autocast():
                rows = self._extractor(clips).float().cpu()
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(f'`extractors.{self._name}` fails on {video}: {error}') from error
        if not rows.isfinite().all():
            raise UserError(f'The features of {video} are not finite. Try without --amp.')
        return rows.numpy()
