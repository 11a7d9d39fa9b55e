_base_ = '../_base_/protocols/sthv2_10x9.py'

model = dict(backbone=dict(last_relu=False))
selectors = dict(old_rows=dict(type='mmcil.FixedOldRows'))
distillers = dict(
    features=dict(type='mmcil.LessForget', weight=5.0),
    ranking=dict(type='mmcil.MarginRanking', margin=0.5, rivals=2),
)
memory = dict(type='mmcil.ExemplarBuffer', per_class=20, sampler=dict(type='mmcil.Herding'))
