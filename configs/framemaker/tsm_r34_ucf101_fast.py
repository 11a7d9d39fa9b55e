# The paper's training, with condensing in 50 steps of L-BFGS at most, and frames from a cache.
_base_ = './tsm_r34_ucf101.py'

frame_cache = dict(quality=90, short_side=256)
memory = dict(
    condenser=dict(
        iters=50,
        weight_lr=1.0,
        prompt_lr='auto',
        momentum=0.6,
        lr_decay='cosine',
        mix_iters=3,
        target_error=0.002,
    )
)
