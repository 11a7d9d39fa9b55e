"""What a method keeps of old tasks: which videos, in what form, in which files."""

from mmcil.memory.base import Condensed, Condenser, ExemplarSampler, MemoryBuffer, SourceClip
from mmcil.memory.codecs import Codec
from mmcil.memory.frozen_recognizer import FrozenRecognizer

__all__ = [
    'Codec',
    'Condensed',
    'Condenser',
    'ExemplarSampler',
    'FrozenRecognizer',
    'MemoryBuffer',
    'SourceClip',
]
