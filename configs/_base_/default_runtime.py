custom_imports = dict(imports=['mmcil.plugins'])
runner_type = 'mmcil.IncrementalRunner'
default_scope = 'mmaction'

default_hooks = dict(logger=dict(type='LoggerHook', interval=20, ignore_last=False))
env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0),
    dist_cfg=dict(backend='nccl'),  # Without a GPU, gloo is used.
)
log_level = 'INFO'
