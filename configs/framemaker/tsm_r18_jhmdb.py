# Sized for 2 cores: few condensing steps, under the fast schedule.
_base_ = '../_base_/protocols/jhmdb_5x2.py'

distillers = dict(pod=dict(type='mmcil.PODDistiller', samples='memory'))
memory = dict(
    type='mmcil.ExemplarBuffer',
    per_class=8,
    sampler=dict(type='mmcil.Herding'),
    condenser=dict(
        type='mmcil.FrameCondenser',
        prompt='instance',
        iters=20,
        weight_lr=0.5,
        prompt_lr=0.02,
        momentum=0.6,
        lr_decay='cosine',
        mix_iters=4,
        batch_size=2,
    ),
    # From TCD, and not in the paper. So short a schedule leaves the head tilted to new classes.
    balance=dict(epochs=20, lr=0.005),
)
