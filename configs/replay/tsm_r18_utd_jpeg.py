# Whole clips as JPEG, which depth video suits: most of each frame is black.
_base_ = '../_base_/protocols/utd_memory_4x3.py'

memory = dict(codec=dict(type='mmcil.JPEGCodec', quality=95))
