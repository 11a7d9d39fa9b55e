# X-CLIP with an adapter that learns motion in the base task. It stores no pixels.
_base_ = '../frozen/xclip_utd.py'

model = dict(
    backbone=dict(adapter=dict(block=3, width=32, channels=8)),
    # Twice the encoder's channels and those of its 49 patches. Names say nothing of depth video.
    cls_head=dict(in_channels=2 * (768 + 49 * 8), names=False),
)
train_cfg = dict(base_task=dict(epochs=10))
train_dataloader = dict(batch_size=16)
optim_wrapper = dict(optimizer=dict(lr=5e-4))
param_scheduler = [dict(type='CosineAnnealingLR', convert_to_iter_based=True)]
auto_scale_lr = dict(base_batch_size=16)
