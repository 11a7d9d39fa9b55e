# Sized for 2 cores. Depth videos look like nothing in ImageNet, so every layer trains.
_base_ = [
    '../datasets/utd.py',
    '../scenarios/utd_4x3.py',
    '../models/tsm_r34.py',
    '../schedules/sgd_short.py',
    '../default_runtime.py',
]

model = dict(
    backbone=dict(depth=18, pretrained='timm/resnet18.tv_in1k', partial_bn=False),
    cls_head=dict(dropout_ratio=0.0),
)
train_cfg = dict(epochs_per_task=4, base_task=dict(epochs=12, lr=0.01))
optim_wrapper = dict(optimizer=dict(lr=0.002))
auto_scale_lr = dict(base_batch_size=8)
