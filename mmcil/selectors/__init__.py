"""Which weights may move in a task, one file a rule."""

from mmcil.selectors.base import ParameterSelector

__all__ = ['ParameterSelector']
