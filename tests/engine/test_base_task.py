import pytest
import torch
from mmengine.logging import HistoryBuffer

from mmcil.errors import UserError
from mmcil.registry import MODELS
from tests.support.plugins import Watch
from tests.support.runs import (
    assert_equal_weights,
    assert_same_run,
    checkpoint,
    hook,
    tiny_config,
    train_tiny,
)

NO_MEMORY = {'memory': None, 'distillers': None}


@pytest.mark.slow
def test_another_methods_base_task_gives_the_unbroken_run(data_root, finished_run, tmp_path):
    train_tiny(data_root, tmp_path / 'base', {**NO_MEMORY, 'scenario.max_tasks': 1})
    train_tiny(data_root, tmp_path / 'run', hook('Watch'), base_from=tmp_path / 'base/task_0.pth')
    assert_same_run(tmp_path / 'run', finished_run)
    assert {seen['outputs'] for seen in Watch.seen} == {4, 6}


def test_the_base_models_class_means_are_not_inherited(data_root, finished_run, tmp_path):
    options = {**NO_MEMORY, 'scenario.max_tasks': 1}
    (step,) = train_tiny(data_root, tmp_path, options, base_from=finished_run)['steps']
    assert (list(step['metrics']), step['memory_bytes']) == (['cnn'], 0)


def test_its_classes_overrule_the_scenario_aloud_and_on_resuming(
    data_root, finished_run, tmp_path, capsys
):
    options = {**NO_MEMORY, 'scenario.base': 51, 'scenario.max_tasks': 1}
    train_tiny(data_root, tmp_path, options, base_from=finished_run)
    assert "not the scenario's" in capsys.readouterr().out
    options['scenario.max_tasks'] = 2
    train_tiny(data_root, tmp_path, options, base_from=tmp_path / 'since deleted', resume=True)
    assert checkpoint(tmp_path, 1)['tasks'][0] == checkpoint(finished_run, 0)['tasks'][0]


def test_a_checkpoint_of_mmaction2s_serves(data_root, tmp_path):
    config = tiny_config().model
    config.cls_head = dict(type='TSMHead', num_classes=3, in_channels=128)
    weights = MODELS.build(config).state_dict()
    logs = dict(log_scalars=dict(loss=HistoryBuffer([1.0], [1])))
    torch.save(dict(state_dict=weights, message_hub=logs), tmp_path / 'epoch_1.pth')
    head = dict(_delete_=True, type='mmcil.LinearHead', in_channels=128)
    options = {**NO_MEMORY, 'model.cls_head': head, 'scenario.max_tasks': 2}
    train_tiny(data_root, tmp_path / 'run', options, base_from=tmp_path / 'epoch_1.pth')
    base = checkpoint(tmp_path / 'run', 0)
    assert base['tasks'] == [(data_root / 'classes.txt').read_text().split()[:3]]
    assert_equal_weights({name: base['state_dict'][name] for name in weights}, weights)


@pytest.mark.parametrize(
    ('name', 'options', 'message'),
    [
        ('task_1.pth', {}, 'finished base task'),
        ('last_epoch.pth', {}, 'finished base task'),
        ('results.json', {}, 'not a file of plain tensors'),
        ('task_0.pth', {'model.cls_head.in_channels': 64}, r'fc_cls\.weight is \[2, 128\]'),
    ],
)
def test_what_is_no_base_task_is_refused(data_root, finished_run, tmp_path, name, options, message):
    with pytest.raises(UserError, match=message):
        train_tiny(data_root, tmp_path, options, base_from=finished_run / name)


def test_a_base_task_of_other_model_settings_is_taken_aloud(
    data_root, finished_run, tmp_path, capsys
):
    options = {**NO_MEMORY, 'scenario.max_tasks': 1, 'model.backbone.last_relu': False}
    train_tiny(data_root, tmp_path, options, base_from=finished_run)
    assert 'trained under other settings: model.backbone.last_relu.' in capsys.readouterr().out
