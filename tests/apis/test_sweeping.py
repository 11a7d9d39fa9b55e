import pytest

from mmcil.apis import UserError, sweep
from mmcil.cli.main import main
from mmcil.commands.sweep import _base_settings
from tests.support.encoders import on_encoder
from tests.support.plugins import Stopped
from tests.support.runs import TINY, assert_same_run, hook, results, tiny_config


@pytest.mark.slow
def test_a_sweep_shares_base_tasks_resumes_and_prints_the_table(
    data_root, finished_run, tmp_path, capsys
):
    grid = dict(seeds=[0, 1], vary={'memory.per_class': [1, 2]})
    stop = hook('StopAtIteration', iteration=8)
    with pytest.raises(Stopped):
        sweep(TINY, data_root=data_root, work_dir=tmp_path, cfg_options=stop, **grid)
    flags = ['--seeds', '0', '1', '--vary', 'memory.per_class=1,2', '--resume']
    assert (
        main(['sweep', str(TINY), f'--data-root={data_root}', f'--work-dir={tmp_path}', *flags])
        == 0
    )
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith('memory.per_')]
    assert [row.split()[1] for row in rows] == ['1', '2']
    assert (tmp_path / 'report.html').is_file()
    for seed in (0, 1):
        first, second = (tmp_path / f'memory.per_class={n},randomness.seed={seed}' for n in (1, 2))
        assert 'base_from' not in results(first)['config']['train_cfg']
        assert results(second)['config']['train_cfg']['base_from'] == str(first / 'task_0.pth')
    assert_same_run(tmp_path / 'memory.per_class=2,randomness.seed=0', finished_run)


@pytest.mark.parametrize(
    ('options', 'is_shared'),
    [
        ({'memory.per_class': 1}, True),
        ({'distillers.pod.spatial_weight': 9}, True),
        ({'distillers.pod': None}, True),
        ({'train_cfg.epochs_per_task': 9}, True),
        ({'distillers.own': dict(type='mmcil.FrameOrthogonality')}, False),
        ({'distillers.own': dict(type='mmcil.Counting')}, False),
        ({'scenario.order_seed': 5}, False),
        ({'train_cfg.base_task.epochs': 9}, False),
        ({'model.cls_head.dropout_ratio': 0.1}, False),
    ],
)
def test_only_settings_that_leave_the_base_task_alone_share_it(options, is_shared):
    assert (_base_settings(tiny_config(options)) == _base_settings(tiny_config())) == is_shared


@pytest.mark.parametrize(
    ('grid', 'message'),
    [
        (dict(vary={'memry.per_class': [1, 2]}), 'no key `memry`'),
        (dict(vary={'memory.per_class': 2}), 'list of different values'),
        (dict(seeds=[1, 1]), 'list of different values'),
        (dict(orders=[1], cfg_options={'scenario.order_seed': 2}), 'given twice'),
        (dict(seeds=range(100), orders=range(100)), '10,000 runs'),
    ],
)
def test_a_wrong_grid_is_refused_before_any_run(grid, message, tmp_path):
    with pytest.raises(UserError, match=message):
        sweep(TINY, work_dir=tmp_path, **grid)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ('scenario', 'grid', 'message'),
    [
        (dict(tasks=[['red_disc_falls']]), dict(orders=[1, 2]), '`scenario.tasks` names the tasks'),
        (dict(base=None), dict(orders=[1, 2]), 'order_seed=1 and .*=2 would be the same run'),
        # Six classes fall into two tasks of three in only twenty ways.
        (dict(base=3, increment=3), dict(orders=range(21)), 'the same run'),
        ({}, dict(vary={'scenario.increment': [4, 5]}), 'the same run'),
        ({}, dict(vary={'distillers.pod.flat_weight': [1, 1.0]}), 'the same run'),
        ({}, dict(vary={'val_dataloader.batch_size': [1, 2]}), 'no effect'),
    ],
)
def test_no_run_is_counted_twice(scenario, grid, message, data_root, tmp_path):
    with pytest.raises(UserError, match=message):
        sweep(tiny_config(dict(scenario=scenario)), data_root=data_root, work_dir=tmp_path, **grid)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_seeds_that_change_nothing_are_not_averaged(encoder, data_root, tmp_path):
    cfg = on_encoder('starter/actions', encoder)
    with pytest.raises(UserError, match=r'seed=0 and .*seed=1 gave the same model'):
        sweep(cfg, data_root=data_root, work_dir=tmp_path, seeds=[0, 1, 2])
    assert len(list(tmp_path.iterdir())) == 2
