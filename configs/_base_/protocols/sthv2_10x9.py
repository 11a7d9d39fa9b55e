_base_ = [
    '../datasets/sthv2.py',
    '../scenarios/sthv2_10x9.py',
    '../models/tsm_r50.py',
    '../schedules/sgd_50e.py',
    '../default_runtime.py',
]

auto_scale_lr = dict(base_batch_size=128)
