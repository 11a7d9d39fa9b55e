_base_ = '../_base_/protocols/utd_4x3.py'

selectors = dict(
    fixed=dict(
        type='mmcil.FixedLayers', layers=['backbone.conv1', 'backbone.layer1', 'backbone.layer2']
    )
)
distillers = dict(
    pod=dict(
        type='mmcil.PODDistiller', samples='all', stages=['backbone.layer3', 'backbone.layer4']
    )
)
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=8,
    sampler=dict(type='mmcil.Herding'),
    condenser=dict(
        type='mmcil.FrameCondenser',
        iters=20,
        weight_lr=0.5,
        prompt_lr=0.12,
        momentum=0.6,
        lr_decay='cosine',
        mix_iters=4,
    ),
    balance=dict(epochs=20, lr=0.005),
)
