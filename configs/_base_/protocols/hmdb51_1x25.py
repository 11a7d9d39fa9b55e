_base_ = './hmdb51_5x5.py'

scenario = dict(increment=1)
