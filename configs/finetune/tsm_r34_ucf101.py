_base_ = [
    '../_base_/datasets/ucf101.py',
    '../_base_/scenarios/ucf101_5x10.py',
    '../_base_/models/tsm_r34.py',
    '../_base_/schedules/sgd_50e.py',
    '../_base_/default_runtime.py',
]
