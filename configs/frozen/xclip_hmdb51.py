_base_ = ['../_base_/protocols/xclip.py', '../_base_/scenarios/hmdb51_5x5.py']

data_root = 'data/hmdb51'
memory = dict(per_class=20)
test_dataloader = dict(batch_size=16, num_workers=4)
