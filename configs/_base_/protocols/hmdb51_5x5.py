_base_ = [
    '../datasets/hmdb51.py',
    '../scenarios/hmdb51_5x5.py',
    '../models/tsm_r50.py',
    '../schedules/sgd_50e.py',
    '../default_runtime.py',
]

# The rate of FrameMaker's Appendix C. Its section 4.1 says 0.001.
train_cfg = dict(base_task=dict(lr=0.002))
auto_scale_lr = dict(base_batch_size=128)
