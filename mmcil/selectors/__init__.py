"""Which weights may move in a task, one file a rule."""

from mmcil.selectors.base import ParameterSelector
from mmcil.selectors.fgss import FgSS
from mmcil.selectors.fixed_layers import FixedLayers
from mmcil.selectors.fixed_old_rows import FixedOldRows

__all__ = ['FgSS', 'FixedLayers', 'FixedOldRows', 'ParameterSelector']
