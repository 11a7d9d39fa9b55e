"""Whole methods in one file each. They use public names alone, so any can start one of yours."""

from mmcil.methods.adapters import AdapterRecognizer
from mmcil.methods.bic import BiC
from mmcil.methods.der import DarkExperience
from mmcil.methods.weight_aligning import WeightAligning

__all__ = ['AdapterRecognizer', 'BiC', 'DarkExperience', 'WeightAligning']
