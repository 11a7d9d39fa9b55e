_base_ = [
    '../_base_/datasets/msvd_msrvtt.py',
    '../_base_/scenarios/msvd_msrvtt.py',
    '../_base_/models/sgn.py',
    '../_base_/schedules/adam_16e.py',
    '../_base_/default_runtime.py',
]

model = dict(glossary=dict(min_count=[1, 3]))  # MSVD keeps every word.

distillers = dict(ewc=dict(type='mmcil.EWC', weight=100.0))
