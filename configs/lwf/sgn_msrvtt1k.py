_base_ = [
    '../_base_/datasets/msrvtt1k.py',
    '../_base_/scenarios/msrvtt_2x5.py',
    '../_base_/models/sgn_small.py',
    '../_base_/schedules/adam_short.py',
    '../_base_/default_runtime.py',
]

distillers = dict(lwf=dict(type='mmcil.LwF', logits='decoder.output', mask='step_mask', weight=5.0))
