_base_ = './tsm_r18_utd.py'

memory = dict(
    codec=dict(type='mmcil.ScaledCodec', scale=0.35),
    condenser=dict(time_steps=8, frame='average', iters=8, prompt_lr=0.1),
)
