_base_ = './tsm_r34_ucf101.py'

scenario = dict(increment=10)
