"""Losses that hold a model near the one before it, one file a loss."""

from mmcil.distillers.base import Distiller

__all__ = ['Distiller']
