"""What a method keeps of old tasks: which videos, in what form, in which files."""

import mmcil.compat  # noqa: F401  # isort: skip

from mmcil.memory.base import Condensed, Condenser, ExemplarSampler, MemoryBuffer, SourceClip
from mmcil.memory.calibrator import Calibrator
from mmcil.memory.codecs.base import Codec
from mmcil.memory.codecs.pictures import JPEGCodec, WebPCodec
from mmcil.memory.codecs.raw import RawCodec
from mmcil.memory.codecs.scaled import ScaledCodec
from mmcil.memory.condensers.frame_condenser import FrameCondenser
from mmcil.memory.condensers.frozen_recognizer import FrozenRecognizer
from mmcil.memory.exemplars.buffer import ExemplarBuffer
from mmcil.memory.samplers import Herding, NearestToMean, RandomSampling
from mmcil.memory.statistics.class_statistics import ClassStatistics
from mmcil.memory.statistics.feature_memory import FeatureMemory

__all__ = [
    'Calibrator',
    'ClassStatistics',
    'Codec',
    'Condensed',
    'Condenser',
    'ExemplarBuffer',
    'ExemplarSampler',
    'FeatureMemory',
    'FrameCondenser',
    'FrozenRecognizer',
    'Herding',
    'JPEGCodec',
    'MemoryBuffer',
    'NearestToMean',
    'RandomSampling',
    'RawCodec',
    'ScaledCodec',
    'SourceClip',
    'WebPCodec',
]
