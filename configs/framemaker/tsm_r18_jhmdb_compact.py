# The same frames as JPEGs, in under a tenth of the bytes. A prompt that must survive the codec
# takes more steps to fit.
_base_ = './tsm_r18_jhmdb.py'

memory = dict(codec=dict(type='mmcil.JPEGCodec', quality=86), condenser=dict(iters=28))
