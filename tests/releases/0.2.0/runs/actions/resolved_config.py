custom_imports = dict(imports=[
    'mmcil.plugins',
])
data_root = '/tmp/mmcil_release/0.2.0/labelled'
default_hooks = dict(
    logger=dict(ignore_last=False, interval=20, type='LoggerHook'))
default_scope = 'mmaction'
embed_encoders = True
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
log_level = 'INFO'
memory = dict(type='mmcil.FeatureMemory')
model = dict(
    backbone=dict(
        num_segments=8,
        source='/tmp/mmcil_release/encoder',
        trend=2,
        type='mmcil.VideoTextEncoder'),
    cls_head=dict(in_channels=32, names=True, type='mmcil.WhitenedMeansHead'),
    data_preprocessor=dict(
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='ActionDataPreprocessor'),
    type='Recognizer2D')
optim_wrapper = dict(
    optimizer=dict(lr=0.001, type='AdamW'), type='OptimWrapper')
randomness = dict(deterministic=False, seed=0)
runner_type = 'mmcil.IncrementalRunner'
scenario = dict(
    base=2,
    increment=1,
    max_tasks=1,
    order_seed=None,
    type='mmcil.ClassIncremental')
test_dataloader = dict(
    batch_size=2,
    dataset=dict(
        ann_file='test.txt',
        pipeline=[
            dict(type='mmcil.VideoInit'),
            dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
            dict(type='mmcil.VideoDecode'),
            dict(scale=(
                -1,
                32,
            ), type='Resize'),
            dict(crop_size=32, type='CenterCrop'),
            dict(input_format='NCHW', type='FormatShape'),
            dict(type='PackActionInputs'),
        ],
        type='mmcil.VideoList'),
    num_workers=0)
test_evaluator = dict(type='mmcil.IncrementalAccuracy')
test_pipeline = [
    dict(type='mmcil.VideoInit'),
    dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
    dict(type='mmcil.VideoDecode'),
    dict(scale=(
        -1,
        32,
    ), type='Resize'),
    dict(crop_size=32, type='CenterCrop'),
    dict(input_format='NCHW', type='FormatShape'),
    dict(type='PackActionInputs'),
]
train_cfg = dict(epochs_per_task=0, type='mmcil.TaskIncrementalLoop')
train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        ann_file='train.txt',
        pipeline=[
            dict(type='mmcil.VideoInit'),
            dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
            dict(type='mmcil.VideoDecode'),
            dict(scale=(
                -1,
                32,
            ), type='Resize'),
            dict(crop_size=32, type='CenterCrop'),
            dict(input_format='NCHW', type='FormatShape'),
            dict(type='PackActionInputs'),
        ],
        type='mmcil.VideoList'),
    num_workers=0)
train_pipeline = [
    dict(type='mmcil.VideoInit'),
    dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
    dict(type='mmcil.VideoDecode'),
    dict(scale=(
        -1,
        224,
    ), type='Resize'),
    dict(crop_size=224, type='CenterCrop'),
    dict(input_format='NCHW', type='FormatShape'),
    dict(type='PackActionInputs'),
]
val_dataloader = dict(
    dataset=dict(
        ann_file='val.txt',
        pipeline=[
            dict(type='mmcil.VideoInit'),
            dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
            dict(type='mmcil.VideoDecode'),
            dict(scale=(
                -1,
                32,
            ), type='Resize'),
            dict(crop_size=32, type='CenterCrop'),
            dict(input_format='NCHW', type='FormatShape'),
            dict(type='PackActionInputs'),
        ],
        type='mmcil.VideoList'))
val_pipeline = [
    dict(type='mmcil.VideoInit'),
    dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
    dict(type='mmcil.VideoDecode'),
    dict(scale=(
        -1,
        224,
    ), type='Resize'),
    dict(crop_size=224, type='CenterCrop'),
    dict(input_format='NCHW', type='FormatShape'),
    dict(type='PackActionInputs'),
]
