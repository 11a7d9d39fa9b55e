"""Fills in what follows from a pretrained backbone, so that the user types none of it."""

from pathlib import Path

from mmengine.config import Config

from mmcil.errors import config_key
from mmcil.models.encoders.files import embedded_in
from mmcil.models.encoders.video_text import VideoTextEncoder
from mmcil.registry import MODELS


def complete_model(cfg: Config) -> None:
    """Add the head's ``in_channels`` and the pixels' ``mean`` and ``std``, where they are left out.

    A run stores the completed config, so what it means never depends on this again.
    """
    model = cfg.model
    parts = [model.get(name) for name in ('backbone', 'cls_head', 'data_preprocessor')]
    backbone, head, pixels = (part if isinstance(part, dict) else None for part in parts)
    # Behind a neck, the head sees other channels.
    needs_channels = head is not None and head.get('in_channels') is None and not model.get('neck')
    needs_pixels = not {'mean', 'std'}.issubset(pixels or ())
    if backbone is None or not (needs_channels or needs_pixels):
        return
    with config_key('model'), embedded_in(Path(cfg.get('work_dir', '.'))):
        arguments = dict(backbone)
        kind = MODELS.get(arguments.pop('type', ''))
        # A stored run has its width, and on another backbone it may have trained on raw pixels.
        if not hasattr(kind, 'describe') or not (
            needs_channels or issubclass(kind, VideoTextEncoder)
        ):
            return
        facts = kind.describe(**arguments)
    if needs_channels:
        model.cls_head.in_channels = facts.channels
    if facts.motion_channels and head and str(head.get('type')).endswith('WhitenedMeansHead'):
        head.setdefault('motion_channels', facts.motion_channels)
    if needs_pixels:
        pixels = pixels or dict(type='ActionDataPreprocessor')
        model.data_preprocessor = dict(mean=facts.mean, std=facts.std) | dict(pixels)
