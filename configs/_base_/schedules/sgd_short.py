_base_ = './sgd_50e.py'

# Minutes on 2 cores.
train_cfg = dict(epochs_per_task=4, base_task=dict(_delete_=True, epochs=5, lr=0.003))
optim_wrapper = dict(optimizer=dict(lr=0.001))
param_scheduler = [dict(type='CosineAnnealingLR', convert_to_iter_based=True)]
auto_scale_lr = dict(base_batch_size=16)
