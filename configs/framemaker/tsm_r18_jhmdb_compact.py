# The same frames as JPEGs, with prompts that are fitted through the codec.
_base_ = './tsm_r18_jhmdb.py'

memory = dict(codec=dict(type='mmcil.JPEGCodec', quality=82))
