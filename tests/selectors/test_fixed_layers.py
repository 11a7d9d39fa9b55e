import pytest

from mmcil.errors import UserError
from tests.support.runs import checkpoint, train_tiny


def moved_in_the_second_task(data_root, folder, **arguments):
    options = {
        'scenario.max_tasks': 2,
        'memory': None,
        'distillers': None,
        'selectors': dict(fixed=dict(type='mmcil.FixedLayers', **arguments)),
    }
    train_tiny(data_root, folder, options)
    before, after = (checkpoint(folder, task)['state_dict'] for task in (0, 1))
    assert before['backbone.conv1.bn.running_mean'].any()
    backbone = (name for name in before if name.startswith('backbone.'))
    return {name for name in backbone if not before[name].equal(after[name])}


def test_named_layers_and_all_statistics_stay_as_the_base_task_left_them(data_root, tmp_path):
    moved = moved_in_the_second_task(data_root, tmp_path, layers=['backbone.conv1'])
    assert {name.split('.')[1] for name in moved} == {'layer1', 'layer2'}
    assert {name.split('.')[-1] for name in moved} == {'weight', 'bias'}


@pytest.mark.slow
def test_statistics_may_go_on_following_the_batches(data_root, tmp_path):
    moved = moved_in_the_second_task(
        data_root, tmp_path, layers=['backbone.conv1'], norm_statistics=False
    )
    assert 'backbone.conv1.bn.running_mean' in moved
    assert 'backbone.conv1.conv.weight' not in moved


def test_an_unknown_layer_is_named_before_the_base_task_trains(data_root, tmp_path):
    with pytest.raises(UserError, match=r'backbone\.stem'):
        moved_in_the_second_task(data_root, tmp_path, layers=['backbone.stem'])
    assert not (tmp_path / 'task_0.pth').exists()
