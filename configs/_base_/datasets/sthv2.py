# Something-Something V2, under UCF101's pipelines. It has no flip: classes name left and right.
_base_ = './ucf101.py'

data_root = 'data/sthv2'
train_pipeline = [step for step in _base_.train_pipeline if step['type'] != 'Flip']
train_dataloader = dict(batch_size=16, dataset=dict(pipeline=train_pipeline))
