# For your own videos: frozen X-CLIP, and no epochs. `mmcil extend` adds classes later.
_base_ = '../_base_/protocols/xclip.py'

data_root = 'data/mine'
# All classes in one task.
scenario = dict(type='mmcil.ClassIncremental')
model = dict(backbone=dict(motion=True, amp=True))

# The action may be at a side of the frame, so the crop follows it.
val_pipeline = [
    dict(type='mmcil.VideoInit'),
    dict(type='SampleFrames', clip_len=1, num_clips=8, test_mode=True),
    dict(type='mmcil.VideoDecode'),
    dict(type='mmcil.ResizeCrop', crop_size=224, follow_motion=True),
    dict(type='FormatShape', input_format='NCHW'),
    dict(type='PackActionInputs'),
]
train_pipeline = test_pipeline = val_pipeline
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=val_pipeline))
# A worker decodes the next videos while the encoder runs.
test_dataloader = dict(num_workers=1, dataset=dict(pipeline=test_pipeline))
