_base_ = '../_base_/protocols/msrvtt5k_2x5.py'

distillers = dict(lwf=dict(type='mmcil.LwF', logits='decoder.output', mask='step_mask', weight=1.0))
