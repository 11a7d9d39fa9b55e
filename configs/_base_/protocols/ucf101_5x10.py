_base_ = [
    '../datasets/ucf101.py',
    '../scenarios/ucf101_5x10.py',
    '../models/tsm_r34.py',
    '../schedules/sgd_50e.py',
    '../default_runtime.py',
]
