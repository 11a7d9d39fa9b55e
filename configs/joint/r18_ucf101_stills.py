_base_ = '../_base_/protocols/ucf101_stills_5x10.py'

scenario = dict(joint=True)
# An epoch over all videos so far has ten to twenty times the steps of another method's.
train_cfg = dict(epochs_per_task=1)
