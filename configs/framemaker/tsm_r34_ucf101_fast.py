# The paper's training, with condensing in 100 steps at most and frames from a cache.
_base_ = './tsm_r34_ucf101.py'

frame_cache = dict(quality=90, short_side=256)
memory = dict(
    condenser=dict(
        iters=100,
        weight_lr=0.5,
        prompt_lr=0.02,
        momentum=0.6,
        lr_decay='cosine',
        mix_iters=4,
        target_error=0.002,
    )
)
