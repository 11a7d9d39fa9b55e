# A check of the 8-GPU configs' base task that fits 2 cores: their weights, head, optimizer and
# global batch, on one frame a video.
_base_ = [
    '../_base_/datasets/ucf101_stills.py',
    '../_base_/scenarios/ucf101_5x10.py',
    '../_base_/models/tsm_r34.py',
    '../_base_/schedules/sgd_50e.py',
    '../_base_/default_runtime.py',
]

# This dropout on one frame is as noisy as 0.8 on each of eight.
model = dict(backbone=dict(num_segments=1, is_shift=False), cls_head=dict(dropout_ratio=1 / 3))
scenario = dict(max_tasks=1)
# 8 iterations make a step, so this is their warm-up of 50 steps.
train_cfg = dict(base_task=dict(epochs=6, warmup_iters=400))
optim_wrapper = dict(accumulative_counts=8)
