# A config adds its `data_root` and its scenario.
_base_ = [
    '../datasets/plain_224.py',
    '../models/xclip.py',
    '../schedules/no_epochs.py',
    '../default_runtime.py',
]
