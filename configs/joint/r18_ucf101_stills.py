_base_ = '../_base_/protocols/ucf101_stills_5x10.py'

scenario = dict(joint=True)
