# UTD-MHAD with 8 exemplars a class, and later tasks long enough to learn new motions.
_base_ = './utd_4x3.py'

train_cfg = dict(epochs_per_task=8)
optim_wrapper = dict(optimizer=dict(lr=0.003))
selectors = dict(
    fixed=dict(
        type='mmcil.FixedLayers', layers=['backbone.conv1', 'backbone.layer1', 'backbone.layer2']
    )
)
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=8,
    sampler=dict(type='mmcil.Herding'),
    augment=[
        dict(type='MultiScaleCrop', input_size=64, scales=(1, 0.9), num_fixed_crops=13),
        dict(type='Resize', scale=(64, 64), keep_ratio=False),
    ],
    balance=dict(imprint=True, epochs=0),
)
