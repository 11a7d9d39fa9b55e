"""The commands, for Python callers. A mistake in config, data or weights raises ``UserError``."""

from mmcil.apis.checking import check
from mmcil.apis.extending import extend
from mmcil.apis.extraction import extract
from mmcil.apis.predicting import predict
from mmcil.apis.reporting import report
from mmcil.apis.scoring import score
from mmcil.apis.sweeping import sweep
from mmcil.apis.training import train
from mmcil.errors import UserError
from mmcil.inference.prediction import Prediction

__all__ = [
    'Prediction',
    'UserError',
    'check',
    'extend',
    'extract',
    'predict',
    'report',
    'score',
    'sweep',
    'train',
]
