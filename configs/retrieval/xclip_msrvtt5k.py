# It stores each clip's feature and captions, and answers with its neighbours' consensus.
_base_ = [
    '../_base_/datasets/msrvtt5k.py',
    '../_base_/scenarios/msrvtt_2x5.py',
    '../_base_/schedules/no_epochs.py',
    '../_base_/default_runtime.py',
]

model = dict(type='mmcil.RetrievalCaptioner', feature_dims=[768])
train_dataloader = dict(dataset=dict(per_caption=False))
