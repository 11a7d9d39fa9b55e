# HMDB51 split 1, under UCF101's pipelines.
_base_ = './ucf101.py'

data_root = 'data/hmdb51'
train_dataloader = dict(batch_size=16)
