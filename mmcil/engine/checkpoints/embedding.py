"""The config key ``embed_encoders``, by which a run carries the public encoders that it needs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from mmcil.errors import UserError
from mmcil.models.encoders.files import XCLIP, EncoderFiles, embedded_in


def embed_encoders(model: nn.Module, extractors: Mapping[str, Any], run: Path) -> None:
    """Copy the files of the backbone, and of what made a captioner's features, into ``run``."""
    held = (getattr(module, 'files', None) for module in model.modules())
    found = [one for one in held if isinstance(one, EncoderFiles)]
    for config in filter(None, extractors.values()):
        if str(config['type']).endswith('EncoderExtractor'):
            with embedded_in(run):
                found.append(EncoderFiles.find(config.get('source', XCLIP), config.get('revision')))
    if not found:
        raise UserError(
            '`embed_encoders` is for a VideoTextEncoder or an EncoderExtractor, '
            'and this run has neither. Remove it.'
        )
    for files in found:
        files.embed(run)
