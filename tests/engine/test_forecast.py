import pytest

from mmcil.engine import forecast
from mmcil.engine.forecast import Forecast
from tests.support.runs import train_tiny

WORK = dict(train=600, consolidate=10, remember=1200, balance=10, evaluate=60)


def test_training_speed_stands_for_every_phase_until_that_has_been_timed(monkeypatch, capsys):
    # One step is slow, as the first ones and those that end an epoch are.
    monkeypatch.setattr(forecast, 'perf_counter', iter([0, *range(500, 540, 4)]).__next__)
    expected = Forecast(lambda: {0: WORK, 1: WORK})
    for _ in range(30):
        expected.end_step(passes=8)
    expected.end_task(0, dict(train=300, consolidate=30, remember=60, evaluate=6))
    expected.end_task(1, dict(train=300))
    assert capsys.readouterr().out.splitlines() == [
        'Tasks 0 to 1 should take about 31:00 '
        '(training 10:00, filling the memory 20:00, scoring 01:00).',
        'Task 1 should take about 06:36 '
        '(training 05:00, consolidating 00:30, filling the memory 01:00, scoring 00:06).',
    ]


def test_nothing_is_said_while_the_speed_of_training_is_unknown(capsys):
    Forecast(lambda: {0: dict(WORK, train=0), 1: WORK}).end_task(0, dict(remember=600))
    assert not capsys.readouterr().out


@pytest.mark.first_case_quick
@pytest.mark.parametrize(
    ('method', 'later_passes'),
    [
        ({}, 4),
        (dict(memory=dict(per_class=None, per_class_bytes=3072)), 4),
        (dict(distillers=None), 3),
        (dict(distillers=dict(_delete_=True, logits=dict(type='mmcil.DarkExperience'))), 3),
    ],
)
def test_a_run_counts_the_passes_that_its_training_will_make(
    method, later_passes, data_root, tmp_path, monkeypatch
):
    planned, made = [], []
    monkeypatch.setattr(Forecast, 'end_step', lambda self, passes: made.append(passes))
    monkeypatch.setattr(
        Forecast, 'end_task', lambda self, task, _: planned.append(self._work[task])
    )
    options = {'train_dataloader.batch_size': 1, 'scenario.max_tasks': 2, **method}
    train_tiny(data_root, tmp_path, options)
    assert sum(work['train'] for work in planned) == sum(made)
    assert (made[0], made[-1]) == (3, later_passes)
