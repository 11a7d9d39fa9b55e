"""The SGN captioner, one file a stage. Start at ``sgn.py``."""

from mmcil.models.captioning.sgn import SGNCaptioner

__all__ = ['SGNCaptioner']
