# UTD-MHAD with a linear head and a memory of JPEG clips, for methods that correct or keep logits.
_base_ = './utd_4x3.py'

model = dict(cls_head=dict(_delete_=True, type='mmcil.LinearHead', in_channels=512))
# Its features are not normalised, so it diverges at the cosine head's rates.
train_cfg = dict(base_task=dict(lr=0.003))
optim_wrapper = dict(
    optimizer=dict(lr=0.001), paramwise_cfg=dict(custom_keys=dict(fc_cls=dict(lr_mult=1)))
)
selectors = dict(
    fixed=dict(
        type='mmcil.FixedLayers', layers=['backbone.conv1', 'backbone.layer1', 'backbone.layer2']
    )
)
memory = dict(type='mmcil.ExemplarBuffer', per_class=4, codec=dict(type='mmcil.JPEGCodec'))
