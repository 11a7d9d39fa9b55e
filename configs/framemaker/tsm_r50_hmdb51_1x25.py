_base_ = './tsm_r50_hmdb51.py'

scenario = dict(increment=1)
