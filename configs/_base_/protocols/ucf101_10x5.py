_base_ = './ucf101_5x10.py'

scenario = dict(increment=10)
