"""MMAction2's ``TSMOptimWrapperConstructor`` knows no growing layer, and stops at our heads."""

from mmengine.config import ConfigDict


def restate_tsm_policy(optim_wrapper: ConfigDict) -> None:
    """Give the default constructor the same rates and decay, in its place."""
    if not str(optim_wrapper.get('constructor')).endswith('TSMOptimWrapperConstructor'):
        return
    del optim_wrapper['constructor']
    head = {
        'fc_cls.weight': dict(lr_mult=5),
        'fc_cls.bias': dict(lr_mult=10, decay_mult=0),
    }
    optim_wrapper.paramwise_cfg = dict(
        bias_lr_mult=2,
        bias_decay_mult=0,
        norm_decay_mult=0,
        custom_keys=head if optim_wrapper.paramwise_cfg['fc_lr5'] else {},
    )
