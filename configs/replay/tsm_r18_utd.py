# Whole clips and no distillation, in the bytes of FrameMaker's 8 frames a class.
_base_ = '../_base_/protocols/utd_4x3.py'

memory = dict(type='mmcil.ExemplarBuffer', per_class=1, sampler=dict(type='mmcil.Herding'))
