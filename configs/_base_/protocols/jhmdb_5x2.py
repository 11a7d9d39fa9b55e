# Sized for 2 cores.
_base_ = [
    '../datasets/jhmdb.py',
    '../scenarios/jhmdb_5x2.py',
    '../models/tsm_r18.py',
    '../schedules/sgd_short.py',
    '../default_runtime.py',
]
