_base_ = [
    '../_base_/datasets/demo_captions.py',
    '../_base_/scenarios/demo_captions.py',
    '../_base_/models/sgn_small.py',
    '../_base_/schedules/adam_short.py',
    '../_base_/default_runtime.py',
]

model = dict(embed_dim=32, hidden_dim=64, glossary=dict(ensemble=False))
train_cfg = dict(epochs_per_task=10, base_task=dict(epochs=20, lr=5e-3))
optim_wrapper = dict(optimizer=dict(lr=5e-3))
auto_scale_lr = dict(base_batch_size=16)
