_base_ = '../_base_/protocols/jhmdb_5x2.py'

memory = dict(type='mmcil.ExemplarBuffer', per_class=5, sampler=dict(type='mmcil.Herding'))
