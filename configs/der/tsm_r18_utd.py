_base_ = '../_base_/protocols/utd_linear_4x3.py'

distillers = dict(logits=dict(type='mmcil.DarkExperience', weight=0.5))
