"""An exemplar's making in pictures, as in FrameMaker's Figures 3 and 7."""

from io import BytesIO
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image

from mmcil.runtime.preview_files import Preview


class Picture(NamedTuple):
    jpeg: bytes
    caption: str
    share: float | None = None  # A source frame's weight, over the largest.


def source_pictures(preview: Preview) -> list[Picture]:
    if (weights := preview.weights) is None:
        return [Picture(_jpeg(frame), '') for frame in preview.frames]
    return [
        Picture(_jpeg(frame), f'{weight:.0%}', float(weight / weights.max()))
        for frame, weight in zip(preview.frames, weights, strict=True)
    ]


def result_pictures(preview: Preview) -> list[Picture]:
    pictures = []
    if preview.mix is not None:
        prompt = preview.stored[0].astype(int) - preview.mix[0]
        reach = np.abs(prompt).max()
        pictures += [
            Picture(_jpeg(preview.mix[0]), 'Condensed frame'),
            Picture(_jpeg(128 + 127 * prompt / max(reach, 1)), f'Prompt, ±{reach} levels'),
        ]
    pictures += [Picture(_jpeg(frame), 'Stored') for frame in preview.stored]
    for name, frames, heat in (
        ('clip', preview.clip, preview.clip_heat),
        ('condensed', preview.mix, preview.mix_heat),
        ('stored', preview.stored, preview.stored_heat),
    ):
        if frames is not None and heat is not None:
            heated = _overlay(frames[len(frames) // 2], heat.mean(axis=0))
            pictures.append(Picture(_jpeg(heated), f'Grad-CAM: {name}'))
    return pictures


def _overlay(frame: np.ndarray, heat: np.ndarray) -> np.ndarray:
    scaled = Image.fromarray(heat / (heat.max() or 1))
    smooth = np.asarray(scaled.resize(frame.shape[1::-1], Image.Resampling.BILINEAR))
    return 0.55 * frame + 0.45 * 255 * matplotlib.colormaps['turbo'](smooth)[..., :3]


def _jpeg(pixels: np.ndarray) -> bytes:
    content = BytesIO()
    Image.fromarray(pixels.round().astype(np.uint8)).save(content, 'JPEG', quality=90)
    return content.getvalue()
