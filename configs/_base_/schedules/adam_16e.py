# MCF-VC's Section 4.1: a fixed rate, and a batch of 8 on each of 8 GPUs.
train_cfg = dict(type='mmcil.TaskIncrementalLoop', epochs_per_task=16)
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='Adam', lr=8.75e-5))
auto_scale_lr = dict(enable=False, base_batch_size=64)
