"""The commands, for Python callers. A mistake in config, data or weights raises ``UserError``.

Each is imported on use, since an exported model and a report need no PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from mmcil.errors import UserError
from mmcil.inference.prediction import Prediction, Segment
from mmcil.runtime.launch import with_pytorch

if TYPE_CHECKING:
    from mmcil.apis.checking import check
    from mmcil.apis.exporting import export
    from mmcil.apis.extending import extend
    from mmcil.apis.extraction import extract
    from mmcil.apis.forgetting import forget
    from mmcil.apis.predicting import predict
    from mmcil.apis.predictor import Predictor
    from mmcil.apis.reporting import report
    from mmcil.apis.scoring import score
    from mmcil.apis.sweeping import sweep
    from mmcil.apis.training import train

__all__ = [
    'Prediction',
    'Predictor',
    'Segment',
    'UserError',
    'check',
    'export',
    'extend',
    'extract',
    'forget',
    'predict',
    'report',
    'score',
    'sweep',
    'train',
]
_MODULES = dict(
    Predictor='predictor',
    check='checking',
    export='exporting',
    extend='extending',
    extract='extraction',
    forget='forgetting',
    predict='predicting',
    report='reporting',
    score='scoring',
    sweep='sweeping',
    train='training',
)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    if name not in ('Predictor', 'predict') and not with_pytorch():
        raise UserError(f'`{name}` needs all of mmcil, and this installation can only predict.')
    return getattr(import_module(f'{__name__}.{_MODULES[name]}'), name)
