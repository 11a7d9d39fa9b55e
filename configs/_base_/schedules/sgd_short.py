_base_ = './sgd_50e.py'

# Minutes on 2 cores. Imprinted rows start out ahead of trained ones, and a head that has
# so few steps needs a higher rate to even them out.
train_cfg = dict(epochs_per_task=4, base_task=dict(_delete_=True, epochs=5, lr=0.003))
optim_wrapper = dict(
    optimizer=dict(lr=0.001),
    paramwise_cfg=dict(custom_keys=dict(fc_cls=dict(lr_mult=5))),
)
param_scheduler = [dict(type='CosineAnnealingLR', convert_to_iter_based=True)]
auto_scale_lr = dict(base_batch_size=16)
