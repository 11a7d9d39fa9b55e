train_cfg = dict(type='mmcil.TaskIncrementalLoop', epochs_per_task=0)
# It serves only where an override adds epochs.
optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW', lr=1e-3))
