# The paper's settings, for 8 GPUs.
_base_ = [
    '../_base_/datasets/ucf101.py',
    '../_base_/scenarios/ucf101_5x10.py',
    '../_base_/models/tsm_r34.py',
    '../_base_/schedules/sgd_50e.py',
    '../_base_/default_runtime.py',
]

distillers = dict(pod=dict(type='mmcil.PODDistiller', samples='memory'))
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=40,
    sampler=dict(type='mmcil.Herding'),
    condenser=dict(
        type='mmcil.FrameCondenser', prompt='instance', iters=8000, weight_lr=0.01, prompt_lr=0.001
    ),
)
