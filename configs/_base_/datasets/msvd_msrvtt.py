_base_ = './msrvtt.py'

# Two data roots side by side, data/msvd and data/msrvtt. Each counts as one class.
data_root = 'data'
train_dataloader = dict(dataset=dict(domains=['msvd', 'msrvtt']))
val_dataloader = dict(dataset=dict(domains=['msvd', 'msrvtt']))
test_dataloader = dict(dataset=dict(domains=['msvd', 'msrvtt']))
