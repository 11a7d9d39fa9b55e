_base_ = '../_base_/protocols/ucf101_5x10.py'

memory = dict(type='mmcil.ExemplarBuffer', per_class=5, sampler=dict(type='mmcil.Herding'))
