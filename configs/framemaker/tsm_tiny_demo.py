_base_ = '../finetune/tsm_tiny_demo.py'

distillers = dict(
    pod=dict(
        type='mmcil.PODDistiller', samples='memory', stages=['backbone.layer1', 'backbone.layer2']
    )
)
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=8,
    sampler=dict(type='mmcil.Herding'),
    condenser=dict(
        type='mmcil.FrameCondenser',
        iters=40,
        weight_lr=0.5,
        prompt_lr=0.05,
        momentum=0.6,
        lr_decay='cosine',
        mix_iters=4,
    ),
)
