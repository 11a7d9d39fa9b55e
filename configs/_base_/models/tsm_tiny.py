_base_ = './tsm_r34.py'

# The first half of a ResNet-18, from random weights.
model = dict(
    backbone=dict(
        depth=18,
        pretrained=None,
        num_stages=2,
        strides=(1, 2),
        dilations=(1, 1),
        out_indices=(1,),
        partial_bn=False,
    ),
    cls_head=dict(in_channels=128, dropout_ratio=0.0),
)
