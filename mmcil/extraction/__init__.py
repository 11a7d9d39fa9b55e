"""Turns videos into the features that a captioner reads."""

from mmcil.extraction.base import Extractor

__all__ = ['Extractor']
