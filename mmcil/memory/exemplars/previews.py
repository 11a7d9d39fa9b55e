"""Pictures of how an exemplar was made, for the report."""

import numpy as np
from torch import Tensor

from mmcil.memory.base import Condensed, SourceClip
from mmcil.memory.condensers.frozen_recognizer import FrozenRecognizer
from mmcil.memory.fidelity import as_stored, to_array, to_pixels
from mmcil.runtime.preview_files import Preview


def make_preview(
    source: SourceClip, condensed: Condensed, class_name: str, model: FrozenRecognizer
) -> Preview:
    def picture(frames: Tensor) -> np.ndarray:
        return to_array(frames.flip(1) if model.takes_bgr else frames)

    arrays = dict(frames=picture(source.frames))
    stored = as_stored(condensed.frames, source.codec)
    for name, frames in dict(clip=source.clip, mix=condensed.mix, stored=stored).items():
        if frames is not None:
            arrays[name] = picture(frames)
            heat = model.grad_cam(to_pixels(frames).float(), source.label, len(source.clip))
            if heat is not None:
                arrays[f'{name}_heat'] = heat.cpu().numpy()
    if condensed.weights is not None:
        arrays['weights'] = condensed.weights.cpu().numpy()
    return Preview(source.key, class_name, **arrays)
