# MSR-VTT as 20 rows of a 2D and a 3D stream. The paper's split is `mmcil prepare --resplit`.
data_root = 'data/msrvtt'

# `mmcil extract` writes these. Features that are in the data root already are used as they are.
extractors = dict(
    resnet101=dict(type='mmcil.FrameExtractor', model='resnet101.tv_in1k', rows=20),
    # The paper has a 3D ResNeXt-101, which MMAction2 lacks. This is as deep and as wide.
    motion=dict(
        type='mmcil.ClipExtractor',
        backbone=dict(
            type='ResNet3dSlowOnly',
            depth=101,
            conv1_kernel=(1, 7, 7),
            inflate=(0, 0, 1, 1),
        ),
        pretrained='weights/slowonly_r101_8x8_kinetics400.pth',
        rows=20,
        clip_len=8,
        frame_interval=8,
    ),
)
extract_dataloader = dict(num_workers=4)

_dataset = dict(
    type='mmcil.CaptionList',
    features=['resnet101', 'motion'],
    pipeline=[dict(type='mmcil.LoadFeatures', rows=20), dict(type='mmcil.PackCaptionInputs')],
)
train_dataloader = dict(
    batch_size=8,
    num_workers=2,
    persistent_workers=True,
    dataset=dict(_dataset, ann_file='train.txt', per_caption=True),
)
val_dataloader = dict(dataset=dict(_dataset, ann_file='val.txt'))
# Its batch size and workers serve every pass that does not train.
test_dataloader = dict(batch_size=64, num_workers=2, dataset=dict(_dataset, ann_file='test.txt'))
test_evaluator = dict(type='mmcil.CaptionMetrics')
del _dataset
