auto_scale_lr = dict(base_batch_size=16, enable=False)
custom_imports = dict(imports=[
    'mmcil.plugins',
])
data_root = '/tmp/mmcil_release/0.2.0/captioned'
default_hooks = dict(
    logger=dict(ignore_last=False, interval=20, type='LoggerHook'))
default_scope = 'mmaction'
distillers = dict(
    contrast=dict(type='mmcil.OutputContrast'),
    style=dict(type='mmcil.AlignmentStyle'))
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
extractors = dict(
    looks=dict(
        model='test_resnet',
        pretrained=None,
        rows=4,
        size=32,
        type='mmcil.FrameExtractor'))
log_level = 'INFO'
model = dict(
    attention_loss_weight=0.0,
    beam_search=dict(length_penalty=1.6, width=5),
    embed_dim=8,
    feature_dims=[
        96,
    ],
    glossary=dict(ensemble=True, min_count=1),
    glove=None,
    gumbel_temperature=1.0,
    hidden_dim=16,
    reduction='mean',
    structured_dropout=0.1,
    type='mmcil.SGNCaptioner')
optim_wrapper = dict(
    optimizer=dict(lr=0.005, type='Adam'), type='OptimWrapper')
randomness = dict(deterministic=False, seed=0)
runner_type = 'mmcil.IncrementalRunner'
scenario = dict(
    base=2,
    increment=1,
    max_tasks=1,
    order_seed=None,
    type='mmcil.ClassIncremental')
selectors = dict(fgss=dict(frozen=[
    'decoder.lstm',
], type='mmcil.FgSS'))
test_dataloader = dict(
    batch_size=64,
    dataset=dict(
        ann_file='test.txt',
        features=[
            'looks',
        ],
        pipeline=[
            dict(rows=4, type='mmcil.LoadFeatures'),
            dict(type='mmcil.PackCaptionInputs'),
        ],
        type='mmcil.CaptionList'))
test_evaluator = dict(
    meteor=False, tokenizer='plain', type='mmcil.CaptionMetrics')
test_pipeline = [
    dict(rows=4, type='mmcil.LoadFeatures'),
    dict(type='mmcil.PackCaptionInputs'),
]
train_cfg = dict(
    base_task=dict(epochs=40, lr=0.02),
    epochs_per_task=1,
    type='mmcil.TaskIncrementalLoop')
train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        ann_file='train.txt',
        features=[
            'looks',
        ],
        per_caption=True,
        pipeline=[
            dict(rows=4, type='mmcil.LoadFeatures'),
            dict(type='mmcil.PackCaptionInputs'),
        ],
        type='mmcil.CaptionList'))
val_dataloader = dict(
    dataset=dict(
        ann_file='val.txt',
        features=[
            'looks',
        ],
        pipeline=[
            dict(rows=4, type='mmcil.LoadFeatures'),
            dict(type='mmcil.PackCaptionInputs'),
        ],
        type='mmcil.CaptionList'))
