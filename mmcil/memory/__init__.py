"""What a method keeps of old tasks: which videos, in what form, in which files."""

from mmcil.memory.base import Condenser, ExemplarSampler, MemoryBuffer
from mmcil.memory.frozen_recognizer import FrozenRecognizer

__all__ = ['Condenser', 'ExemplarSampler', 'FrozenRecognizer', 'MemoryBuffer']
