"""Turns videos into the features that a captioner reads."""

import mmcil.compat  # noqa: F401  # isort: skip

from mmcil.extraction.base import Extractor
from mmcil.extraction.clips import ClipExtractor
from mmcil.extraction.encoder import EncoderExtractor
from mmcil.extraction.frames import FrameExtractor
from mmcil.extraction.xclip import XCLIPExtractor

__all__ = ['ClipExtractor', 'EncoderExtractor', 'Extractor', 'FrameExtractor', 'XCLIPExtractor']
