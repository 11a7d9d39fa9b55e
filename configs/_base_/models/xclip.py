# Frozen X-CLIP, and a head that is solved from its features. Nothing trains.
model = dict(
    type='Recognizer2D',
    data_preprocessor=dict(
        type='ActionDataPreprocessor', mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    ),
    backbone=dict(
        type='mmcil.VideoTextEncoder',
        source='microsoft/xclip-base-patch32',
        num_segments=8,
        trend=2,
    ),
    cls_head=dict(type='mmcil.WhitenedMeansHead', in_channels=2 * 768, names=True),
)
memory = dict(type='mmcil.FeatureMemory')
