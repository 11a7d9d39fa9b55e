_base_ = [
    '../_base_/datasets/msrvtt.py',
    '../_base_/scenarios/msrvtt_2x5.py',
    '../_base_/models/sgn.py',
    '../_base_/schedules/adam_16e.py',
    '../_base_/default_runtime.py',
]

model = dict(glossary=dict(ensemble=False))
