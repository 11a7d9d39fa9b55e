_base_ = [
    '../_base_/datasets/demo.py',
    '../_base_/scenarios/demo.py',
    '../_base_/models/tsm_tiny.py',
    '../_base_/schedules/sgd_short.py',
    '../_base_/default_runtime.py',
]

train_cfg = dict(epochs_per_task=6, base_task=dict(epochs=8, lr=0.02))
optim_wrapper = dict(optimizer=dict(lr=0.005))
auto_scale_lr = dict(base_batch_size=8)
