_base_ = ['../_base_/protocols/xclip.py', '../_base_/scenarios/ucf101_5x10.py']

data_root = 'data/ucf101'
memory = dict(per_class=20)
test_dataloader = dict(batch_size=16, num_workers=4)
