# No training: ImageNet's features, and each class's mean as its row of the head.
_base_ = '../_base_/protocols/ucf101_stills_5x10.py'

train_cfg = dict(epochs_per_task=0, base_task=dict(epochs=0))
