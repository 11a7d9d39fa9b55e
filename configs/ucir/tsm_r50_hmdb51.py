_base_ = '../_base_/protocols/hmdb51_5x5.py'

model = dict(backbone=dict(last_relu=False))
selectors = dict(old_rows=dict(type='mmcil.FixedOldRows'))
distillers = dict(
    features=dict(type='mmcil.LessForget', weight=5.0),
    ranking=dict(type='mmcil.MarginRanking', margin=0.5, rivals=2),
)
memory = dict(type='mmcil.ExemplarBuffer', per_class=5, sampler=dict(type='mmcil.Herding'))
