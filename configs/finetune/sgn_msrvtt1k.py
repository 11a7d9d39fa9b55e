_base_ = [
    '../_base_/datasets/msrvtt1k.py',
    '../_base_/scenarios/msrvtt_2x5.py',
    '../_base_/models/sgn_small.py',
    '../_base_/schedules/adam_short.py',
    '../_base_/default_runtime.py',
]

model = dict(glossary=dict(ensemble=False))
# Each task learns its word layers from nothing, so it gets the base task's schedule.
train_cfg = dict(epochs_per_task=8)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
