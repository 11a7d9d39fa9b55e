_base_ = [
    '../_base_/datasets/jhmdb.py',
    '../_base_/scenarios/jhmdb_5x2.py',
    '../_base_/models/tsm_r18.py',
    '../_base_/schedules/sgd_short.py',
    '../_base_/default_runtime.py',
]
