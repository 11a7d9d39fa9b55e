# 1,000 clips of MSR-VTT, sized for 2 cores: 10 rows of one small 2D stream.
data_root = 'data/msrvtt1k'

extractors = dict(resnet18=dict(type='mmcil.FrameExtractor', model='resnet18.a1_in1k', rows=10))

_dataset = dict(
    type='mmcil.CaptionList',
    features=['resnet18'],
    pipeline=[dict(type='mmcil.LoadFeatures', rows=10), dict(type='mmcil.PackCaptionInputs')],
)
train_dataloader = dict(
    batch_size=32, dataset=dict(_dataset, ann_file='train.txt', per_caption=True)
)
val_dataloader = dict(dataset=dict(_dataset, ann_file='val.txt'))
# Its batch size and workers serve every pass that does not train.
test_dataloader = dict(batch_size=64, dataset=dict(_dataset, ann_file='test.txt'))
test_evaluator = dict(type='mmcil.CaptionMetrics')
del _dataset
