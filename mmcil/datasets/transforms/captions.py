"""The pipeline of a ``CaptionList``."""

from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.structures import BaseDataElement

from mmcil.errors import require_count
from mmcil.registry import TRANSFORMS


@TRANSFORMS.register_module()
class LoadFeatures(BaseTransform):
    """Samples each stream evenly to ``rows`` rows, and sets them side by side as ``features``.

    Args:
        rows: How many the model takes of each video.
    """

    def __init__(self, rows: int = 20) -> None:
        require_count('rows', rows)
        self.rows = rows

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        streams = [store.read(results['id']) for store in results['stores']]
        # The middle of each of `rows` equal parts.
        middles = 2 * np.arange(self.rows) + 1
        sampled = [stream[middles * len(stream) // (2 * self.rows)] for stream in streams]
        return dict(results, features=np.concatenate(sampled, axis=1))


@TRANSFORMS.register_module()
class PackCaptionInputs(BaseTransform):
    """Gives ``[rows, D]`` inputs, and a data sample with the clip's ``id`` and ``captions``."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        data_sample = BaseDataElement(id=results['id'], captions=results['captions'])
        return dict(inputs=torch.from_numpy(results['features']), data_samples=data_sample)
