# FrameMaker for classes that differ in motion. An exemplar is 8 small grey frames, each with its
# own prompt, in fewer bytes than the paper's one frame.
_base_ = '../_base_/protocols/utd_4x3.py'

selectors = dict(
    fixed=dict(
        type='mmcil.FixedLayers', layers=['backbone.conv1', 'backbone.layer1', 'backbone.layer2']
    )
)
distillers = dict(
    pod=dict(
        type='mmcil.PODDistiller',
        samples='all',
        stages=['backbone.layer3', 'backbone.layer4'],
        spatial_weight=1.0,
    )
)
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=8,
    sampler=dict(type='mmcil.Herding'),
    codec=dict(type='mmcil.ScaledCodec', scale=0.61, grey=True),
    condenser=dict(
        type='mmcil.FrameCondenser',
        time_steps=8,
        frame='average',
        iters=6,
        prompt_lr=0.1,
        momentum=0.6,
        lr_decay='cosine',
        eta=0.0,
    ),
    balance=dict(imprint=True, epochs=0),
)
