# The generated videos of `mmcil demo captioning`.
data_root = 'data/demo_captions'

# Random weights need no download, and tell colours apart.
extractors = dict(
    looks=dict(type='mmcil.FrameExtractor', model='resnet10t', pretrained=None, rows=4, size=56),
)

_dataset = dict(
    type='mmcil.CaptionList',
    features=['looks'],
    pipeline=[dict(type='mmcil.LoadFeatures', rows=4), dict(type='mmcil.PackCaptionInputs')],
)
train_dataloader = dict(
    batch_size=16, dataset=dict(_dataset, ann_file='train.txt', per_caption=True)
)
val_dataloader = dict(dataset=dict(_dataset, ann_file='val.txt'))
test_dataloader = dict(batch_size=64, dataset=dict(_dataset, ann_file='test.txt'))
# Needs no Java.
test_evaluator = dict(type='mmcil.CaptionMetrics', tokenizer='plain', meteor=False)
del _dataset
