_base_ = ['../_base_/protocols/xclip.py', '../_base_/scenarios/sthv2_10x9.py']

data_root = 'data/sthv2'
memory = dict(per_class=20)
test_dataloader = dict(batch_size=16, num_workers=4)
