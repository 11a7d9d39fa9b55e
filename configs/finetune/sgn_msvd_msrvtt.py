_base_ = [
    '../_base_/datasets/msvd_msrvtt.py',
    '../_base_/scenarios/msvd_msrvtt.py',
    '../_base_/models/sgn.py',
    '../_base_/schedules/adam_16e.py',
    '../_base_/default_runtime.py',
]

# SGN as it was published, without MCF-VC's additions. MSVD keeps every word.
model = dict(
    glossary=dict(ensemble=False, min_count=[1, 3]),
    gumbel_temperature=None,
    structured_dropout=0.0,
    attention_loss_weight=0.16,
)
