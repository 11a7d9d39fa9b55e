_base_ = './tsm_r34.py'

# For small data on a CPU: only the last two stages learn, under ImageNet's batch statistics.
model = dict(
    backbone=dict(
        depth=18,
        pretrained='timm/resnet18.tv_in1k',
        frozen_stages=2,
        norm_eval=True,
        partial_bn=False,
    ),
    cls_head=dict(dropout_ratio=0.0),
)
