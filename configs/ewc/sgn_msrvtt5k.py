_base_ = '../_base_/protocols/msrvtt5k_2x5.py'

distillers = dict(ewc=dict(type='mmcil.EWC', weight=100.0))
