# FrameMaker's Appendix C, with TCD's optimizer. Each task starts the schedule anew.
train_cfg = dict(
    type='mmcil.TaskIncrementalLoop',
    epochs_per_task=50,
    # A tenth of the paper's rate. Under fixed batch statistics, ImageNet's weights collapse at
    # 0.04, with a warm-up too.
    base_task=dict(lr=0.004, warmup_iters=50),
)
optim_wrapper = dict(
    type='OptimWrapper',
    optimizer=dict(type='SGD', lr=0.001, momentum=0.9, weight_decay=5e-4),
    paramwise_cfg=dict(norm_decay_mult=0, custom_keys=dict(fc_cls=dict(lr_mult=5))),
    clip_grad=dict(max_norm=20),
)
param_scheduler = [dict(type='MultiStepLR', milestones=[25], gamma=0.5)]
auto_scale_lr = dict(enable=False, base_batch_size=256)
