_base_ = './tsm_r34.py'

model = dict(
    backbone=dict(depth=50, pretrained='timm/resnet50.tv_in1k'), cls_head=dict(in_channels=2048)
)
