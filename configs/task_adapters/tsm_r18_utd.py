_base_ = '../_base_/protocols/utd_linear_4x3.py'

model = dict(type='mmcil.AdapterRecognizer', channels=dict(layer3=256, layer4=512), width=16)
selectors = dict(fixed=dict(layers=['backbone']))
