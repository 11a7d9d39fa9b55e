# FrameMaker for classes that differ in motion. An exemplar is 8 small grey frames, each with its
# own prompt, in fewer bytes than the paper's one frame.
_base_ = '../_base_/protocols/utd_4x3.py'

# Most training videos are blurred as the memory blurs exemplars. Otherwise the model learns that
# whatever is sharp belongs to a new class.
_blur = [
    dict(type='Resize', scale=(-1, 44), interpolation='area'),
    dict(type='Resize', scale=(-1, 72)),
]
train_pipeline = [
    dict(type='DecordInit'),
    dict(type='SampleFrames', clip_len=1, num_clips=8),
    dict(type='mmcil.OrderedDecode'),
    dict(type='Resize', scale=(-1, 72), interpolation='area'),
    dict(type='RandomApply', transforms=_blur, prob=0.75),
    dict(type='MultiScaleCrop', input_size=64, scales=(1, 0.875, 0.8), num_fixed_crops=13),
    dict(type='Resize', scale=(64, 64), keep_ratio=False),
    dict(type='FormatShape', input_format='NCHW'),
    dict(type='PackActionInputs'),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
del _blur

train_cfg = dict(epochs_per_task=8)
optim_wrapper = dict(optimizer=dict(lr=0.003))
selectors = dict(
    fixed=dict(
        type='mmcil.FixedLayers', layers=['backbone.conv1', 'backbone.layer1', 'backbone.layer2']
    )
)
distillers = dict(
    pod=dict(
        type='mmcil.PODDistiller',
        samples='memory',
        stages=['backbone.layer3', 'backbone.layer4'],
        spatial_weight=0.05,
        flat_weight=0.2,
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
        iters=5,
        prompt_lr='auto',
        eta=0.0,
    ),
    augment=[
        dict(type='MultiScaleCrop', input_size=64, scales=(1, 0.9), num_fixed_crops=13),
        dict(type='Resize', scale=(64, 64), keep_ratio=False),
    ],
    balance=dict(imprint=True, epochs=0),
)
