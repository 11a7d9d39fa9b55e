# MCF-VC in seconds. Gumbel noise, both dropouts, negative videos and weight decay are all on,
# since each is a way for a resumed run to differ or for a protected weight to move.
_base_ = '../../configs/mcf_vc/sgn_tiny_demo.py'

custom_imports = dict(imports=['mmcil.plugins', 'tests.support.plugins'])
model = dict(
    feature_dims=[12],
    embed_dim=8,
    hidden_dim=16,
    glossary=dict(min_count=1),
    attention_loss_weight=0.16,
    beam_search=dict(width=2),
)
selectors = dict(fgss=dict(kappa=0.1))
optim_wrapper = dict(optimizer=dict(weight_decay=0.01))
train_cfg = dict(epochs_per_task=2, base_task=dict(epochs=2))
train_dataloader = dict(batch_size=5)
test_dataloader = dict(batch_size=3)
auto_scale_lr = dict(base_batch_size=5)
