# FrameMaker in seconds. Dropout, batch norm, augmentation and a scheduler are all on,
# since each is a way for a resumed run to differ.
_base_ = '../../configs/framemaker/tsm_tiny_demo.py'

custom_imports = dict(imports=['mmcil.plugins', 'tests.support.plugins'])
scenario = dict(base=2, increment=2, order_seed=1000)
model = dict(cls_head=dict(dropout_ratio=0.3))
memory = dict(
    per_class=2, condenser=dict(iters=2, batch_size=3), balance=dict(epochs=2, batch_size=3)
)
train_cfg = dict(epochs_per_task=2, base_task=dict(epochs=2))
train_dataloader = dict(batch_size=4)
auto_scale_lr = dict(base_batch_size=4)
