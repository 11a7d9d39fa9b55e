"""The commands, for Python callers. A mistake in config, data or weights raises ``UserError``."""

from mmcil.apis.extraction import extract
from mmcil.apis.reporting import report
from mmcil.apis.scoring import score
from mmcil.apis.training import train
from mmcil.errors import UserError

__all__ = ['UserError', 'extract', 'report', 'score', 'train']
