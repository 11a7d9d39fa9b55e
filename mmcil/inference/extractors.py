"""The extractors that a model of features needs, in order to be given a video."""

from typing import Any

from mmcil.engine.checkpoints.stored_config import vetted
from mmcil.engine.checkpoints.trained_model import Trained


def reads_features(trained: Trained) -> bool:
    return 'extractors' in trained.checkpoint['metainfo']


def stored_extractors(trained: Trained, trust: bool) -> dict[str, Any]:
    """What made each stream that it was trained on. None for features from elsewhere."""
    streams = trained.checkpoint['metainfo'].get('extractors', {})
    made = dict(extractors={name: one for name, one in streams.items() if one is not None})
    return streams | vetted(made, trained.config, trust)['extractors']
