_base_ = './adam_16e.py'

# Minutes on 2 cores. A later task has about 60 videos, which a higher rate overfits.
train_cfg = dict(epochs_per_task=3, base_task=dict(epochs=8, lr=1e-3))
optim_wrapper = dict(optimizer=dict(lr=3e-4))
auto_scale_lr = dict(base_batch_size=32)
