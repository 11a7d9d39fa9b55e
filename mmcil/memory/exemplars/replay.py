from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmaction.structures import ActionDataSample

from mmcil.memory.clip_layout import stretch, to_inputs
from mmcil.memory.exemplars.shards import read_frames


@dataclass(frozen=True)
class ReplayPipeline:
    """Loads an exemplar in the form that the training pipeline gives a video."""

    folder: Path
    format_shape: str
    augment: Callable[[dict[str, Any]], dict[str, Any]] | None = None

    def __call__(self, info: dict[str, Any]) -> dict[str, Any]:
        record = info['record']
        packed = self.pack(read_frames(self.folder, record), info['label'], record.clip_length)
        if tensors := info.get('tensors'):
            # Copies, since a worker would keep a file open for each tensor that it has shared.
            copies = {name: tensor.clone() for name, tensor in tensors.items()}
            packed['data_samples'].set_field(copies, 'tensors')
        return packed

    def pack(self, frames: np.ndarray, label: int, clip_length: int) -> dict[str, Any]:
        """Augment ``[F, H, W, 3]`` frames, and stretch them to a clip."""
        if self.augment is not None:
            results = self.augment(
                dict(imgs=list(frames), img_shape=frames.shape[1:3], label=label, modality='RGB')
            )
            # Flip may exchange labels, as for left and right.
            frames, label = np.stack(results['imgs']), results['label']
        clip = stretch(torch.from_numpy(frames).permute(0, 3, 1, 2), clip_length)
        return dict(
            inputs=to_inputs(clip, self.format_shape),
            data_samples=ActionDataSample().set_gt_label(label),
        )
