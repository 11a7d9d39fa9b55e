_base_ = './sthv2_10x9.py'

scenario = dict(increment=5)
