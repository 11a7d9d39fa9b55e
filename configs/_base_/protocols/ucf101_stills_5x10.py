# The papers' classes and tasks on one frame a video, sized for 2 cores.
_base_ = [
    '../datasets/ucf101_stills.py',
    '../scenarios/ucf101_5x10.py',
    '../models/tsm_r34.py',
    '../schedules/sgd_short.py',
    '../default_runtime.py',
]

model = dict(
    backbone=dict(
        depth=18,
        pretrained='timm/resnet18.tv_in1k',
        num_segments=1,
        is_shift=False,
        frozen_stages=2,
        norm_eval=True,
        partial_bn=False,
    ),
    cls_head=dict(dropout_ratio=0.0),
)
train_cfg = dict(epochs_per_task=3, base_task=dict(epochs=4, lr=0.005))
auto_scale_lr = dict(base_batch_size=32)
