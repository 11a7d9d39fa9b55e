auto_scale_lr = dict(base_batch_size=8, enable=False)
custom_imports = dict(imports=[
    'mmcil.plugins',
])
data_root = '/tmp/mmcil_release/0.2.0/labelled'
default_hooks = dict(
    logger=dict(ignore_last=False, interval=20, type='LoggerHook'))
default_scope = 'mmaction'
distillers = None
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
log_level = 'INFO'
memory = dict(type='mmcil.ClassStatistics')
model = dict(
    backbone=dict(
        depth=1,
        embed_dim=12,
        img_size=32,
        model='vit_tiny_patch16_224',
        pretrained=None,
        trend=3,
        type='mmcil.TimmFrames'),
    cls_head=dict(dropout_ratio=0.0, in_channels=24, type='mmcil.LinearHead'),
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
    clip_grad=dict(max_norm=20),
    optimizer=dict(lr=0.005, momentum=0.9, type='SGD', weight_decay=0.0005),
    paramwise_cfg=dict(
        custom_keys=dict(fc_cls=dict(lr_mult=5)), norm_decay_mult=0),
    type='OptimWrapper')
param_scheduler = [
    dict(convert_to_iter_based=True, type='CosineAnnealingLR'),
]
randomness = dict(deterministic=False, seed=0)
runner_type = 'mmcil.IncrementalRunner'
scenario = dict(
    base=2,
    increment=1,
    max_tasks=1,
    order_seed=None,
    type='mmcil.ClassIncremental')
test_dataloader = dict(
    batch_size=16,
    dataset=dict(
        ann_file='test.txt',
        pipeline=[
            dict(type='DecordInit'),
            dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
            dict(type='mmcil.OrderedDecode'),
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
    dict(type='DecordInit'),
    dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
    dict(type='mmcil.OrderedDecode'),
    dict(scale=(
        -1,
        32,
    ), type='Resize'),
    dict(crop_size=32, type='CenterCrop'),
    dict(input_format='NCHW', type='FormatShape'),
    dict(type='PackActionInputs'),
]
train_cfg = dict(
    base_task=dict(epochs=2, lr=0.02),
    epochs_per_task=0,
    type='mmcil.TaskIncrementalLoop')
train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        ann_file='train.txt',
        pipeline=[
            dict(type='DecordInit'),
            dict(clip_len=1, num_clips=8, type='SampleFrames'),
            dict(type='mmcil.OrderedDecode'),
            dict(scale=(
                -1,
                32,
            ), type='Resize'),
            dict(
                input_size=32,
                num_fixed_crops=13,
                scales=(
                    1,
                    0.875,
                ),
                type='MultiScaleCrop'),
            dict(keep_ratio=False, scale=(
                32,
                32,
            ), type='Resize'),
            dict(flip_ratio=0.5, type='Flip'),
            dict(input_format='NCHW', type='FormatShape'),
            dict(type='PackActionInputs'),
        ],
        type='mmcil.VideoList'),
    num_workers=0)
train_pipeline = [
    dict(type='DecordInit'),
    dict(clip_len=1, num_clips=8, type='SampleFrames'),
    dict(type='mmcil.OrderedDecode'),
    dict(scale=(
        -1,
        32,
    ), type='Resize'),
    dict(
        input_size=32,
        num_fixed_crops=13,
        scales=(
            1,
            0.875,
        ),
        type='MultiScaleCrop'),
    dict(keep_ratio=False, scale=(
        32,
        32,
    ), type='Resize'),
    dict(flip_ratio=0.5, type='Flip'),
    dict(input_format='NCHW', type='FormatShape'),
    dict(type='PackActionInputs'),
]
val_dataloader = dict(
    dataset=dict(
        ann_file='val.txt',
        pipeline=[
            dict(type='DecordInit'),
            dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
            dict(type='mmcil.OrderedDecode'),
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
    dict(type='DecordInit'),
    dict(clip_len=1, num_clips=8, test_mode=True, type='SampleFrames'),
    dict(type='mmcil.OrderedDecode'),
    dict(scale=(
        -1,
        32,
    ), type='Resize'),
    dict(crop_size=32, type='CenterCrop'),
    dict(input_format='NCHW', type='FormatShape'),
    dict(type='PackActionInputs'),
]
