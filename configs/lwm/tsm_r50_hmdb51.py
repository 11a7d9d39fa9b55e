_base_ = '../_base_/protocols/hmdb51_5x5.py'

model = dict(
    cls_head=dict(type='mmcil.LinearHead', loss_cls=dict(type='mmcil.SigmoidLoss', classes='new'))
)
distillers = dict(
    outputs=dict(type='mmcil.SigmoidDistiller'),
    attention=dict(type='mmcil.ActivationMapDistiller', weight=1.0),
)
