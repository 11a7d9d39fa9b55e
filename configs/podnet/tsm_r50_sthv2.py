_base_ = '../_base_/protocols/sthv2_10x9.py'

model = dict(
    cls_head=dict(
        type='mmcil.MultiProxyHead', proxies=10, loss_cls=dict(type='mmcil.NCALoss', margin=0.6)
    )
)
distillers = dict(pod=dict(type='mmcil.PODDistiller', samples='all'))
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=20,
    sampler=dict(type='mmcil.Herding'),
    balance=dict(epochs=20, lr=0.005),
)
