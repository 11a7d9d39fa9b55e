model = dict(
    type='Recognizer2D',
    data_preprocessor=dict(
        type='ActionDataPreprocessor', mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    backbone=dict(
        type='mmcil.ResNetTSM',
        depth=34,
        pretrained='timm/resnet34.tv_in1k',
        num_segments=8,
        partial_bn=True,
    ),
    cls_head=dict(type='mmcil.CosineHead', in_channels=512, dropout_ratio=0.8),
)
