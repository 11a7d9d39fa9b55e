import pytest
import torch
from mmengine.optim import OptimWrapper

from mmcil.engine.optimization import ClipCounter
from tests.support.plugins import Stopped
from tests.support.runs import hook, train_tiny


@pytest.mark.parametrize(
    ('clip_grad', 'share'), [(dict(max_norm=4.5), 50), (dict(type='value', clip_value=4.5), 25)]
)
def test_the_share_is_of_updates_beyond_the_limit(clip_grad, share):
    weight, counter = torch.nn.Parameter(torch.zeros(2)), ClipCounter()
    optimizer = torch.optim.SGD([weight], lr=1)
    wrapper = OptimWrapper(optimizer, accumulative_counts=2, clip_grad=dict(clip_grad))
    counter.watch(wrapper)
    for gradient in ([3.0, 4], [1, 1], [-6, 0], [0, 4]):
        for _ in range(2):
            wrapper.update_params((weight * torch.tensor(gradient)).sum())
    assert counter.statistics() == dict(clipped=share)


@pytest.mark.slow
def test_each_task_counts_its_own_updates_across_a_stop(data_root, tmp_path):
    options = {'scenario.max_tasks': 2, 'memory': None, 'distillers': None}
    tight, loose = ({'optim_wrapper.clip_grad.max_norm': limit} for limit in (1e-9, 1e9))
    # A task has two epochs of two updates. This is in the base task's second.
    with pytest.raises(Stopped):
        train_tiny(data_root, tmp_path, options | tight | hook('StopAtIteration', iteration=3))
    steps = train_tiny(data_root, tmp_path, options | loose, resume=True)['steps']
    assert [step['statistics']['optim_wrapper']['clipped'] for step in steps] == [50, 0]
