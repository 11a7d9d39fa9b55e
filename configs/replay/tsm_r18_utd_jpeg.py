# Whole clips as JPEG, which depth video suits: most of each frame is black.
_base_ = './tsm_r18_utd.py'

selectors = dict(
    fixed=dict(
        type='mmcil.FixedLayers', layers=['backbone.conv1', 'backbone.layer1', 'backbone.layer2']
    )
)
memory = dict(per_class=8, codec=dict(type='mmcil.JPEGCodec'), balance=dict(imprint=True, epochs=0))
