_base_ = '../finetune/sgn_tiny_demo.py'

model = dict(glossary=dict(ensemble=True))
selectors = dict(fgss=dict(type='mmcil.FgSS', frozen=['decoder.lstm']))
distillers = dict(
    style=dict(type='mmcil.AlignmentStyle'), contrast=dict(type='mmcil.OutputContrast')
)
