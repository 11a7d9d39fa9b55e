_base_ = './adam_16e.py'

# Minutes on 2 cores.
train_cfg = dict(epochs_per_task=4, base_task=dict(epochs=6))
optim_wrapper = dict(optimizer=dict(lr=1e-3))
auto_scale_lr = dict(base_batch_size=32)
