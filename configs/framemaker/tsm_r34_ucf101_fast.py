# The paper's training, with condensing in 100 steps at most and frames from a cache.
_base_ = './tsm_r34_ucf101.py'

frame_cache = dict(quality=90, short_side=256)
memory = dict(condenser=dict(iters=100))
