_base_ = './tsm_r50_sthv2.py'

scenario = dict(increment=5)
