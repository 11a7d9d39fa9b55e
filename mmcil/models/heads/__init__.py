"""Classification heads that gain a row with each new class."""

from mmcil.models.heads.base import IncrementalHead

__all__ = ['IncrementalHead']
