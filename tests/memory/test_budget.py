import pytest

from mmcil.errors import UserError
from mmcil.memory.budget import Budget, new_picks
from mmcil.memory.exemplar_buffer import ExemplarBuffer
from tests.support.plugins import Stopped
from tests.support.runs import assert_same_run, checkpoint, files, results, train_tiny

# Three videos a class, and 2, 4 and then 6 classes: so 3, 2 and then 1 of each.
TOTAL = {'memory.per_class': None, 'memory.total': 8, 'train_cfg.epochs_per_task': 1}


@pytest.fixture(scope='module')
def shrunk(data_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp('shrunk')
    train_tiny(data_root, folder, TOTAL)
    return folder


@pytest.mark.parametrize(('per_class', 'total', 'share'), [(5, None, 5), (None, 29, 7), (5, 29, 5)])
def test_a_class_gets_the_smaller_of_both_limits(per_class, total, share):
    assert Budget(per_class, total).share(classes=4) == share


def test_old_classes_keep_their_first_picks_unchanged(shrunk):
    def held(task, label):
        records = checkpoint(shrunk, task)['parts']['memory']['records']
        return [(one['key'], one['sha256']) for one in records if one['label'] == label]

    for label in range(2):
        first = held(0, label)
        assert [held(task, label) for task in range(3)] == [first, first[:2], first[:1]]
    sizes = [step['memory_bytes'] for step in results(shrunk)['steps']]
    assert sizes == [6 * 3072, 8 * 3072, 6 * 3072]
    on_disk = {name: len(content) for name, content in files(shrunk / 'memory').items()}
    assert on_disk == {'task_2_rank_0.bin': sizes[-1]}


@pytest.mark.parametrize('phase', ['balance', 'tidy'], ids=['before the commit', 'after it'])
def test_a_run_that_is_stopped_while_shrinking_resumes(
    shrunk, data_root, tmp_path, monkeypatch, phase
):
    real = getattr(ExemplarBuffer, phase)

    def stop_in_the_last_task(memory, *arguments):
        if (tmp_path / 'memory/task_2_rank_0.bin').exists():
            raise Stopped
        real(memory, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(ExemplarBuffer, phase, stop_in_the_last_task)
        with pytest.raises(Stopped):
            train_tiny(data_root, tmp_path, TOTAL)
    train_tiny(data_root, tmp_path, TOTAL, resume=True)
    assert_same_run(tmp_path, shrunk)


@pytest.mark.parametrize(
    ('total', 'message'), [(5, 'Raise it to 6'), (None, 'needs a budget'), (0, '`total` must')]
)
def test_a_budget_that_cannot_work_is_refused_before_training(data_root, tmp_path, total, message):
    with pytest.raises(UserError, match=message):
        train_tiny(data_root, tmp_path, {**TOTAL, 'memory.total': total})
    assert not list(tmp_path.glob('*.pth'))


@pytest.mark.parametrize(
    ('held', 'before', 'now', 'picks'),
    [(0, 0, 30, 8), (0, 0, 3, 3), (3, 3, 30, 7), (2, 90, 10, 6), (8, 30, 10, 2), (8, 900, 5, 1)],
)
def test_new_videos_get_what_is_free_of_a_share_or_their_part_of_it(held, before, now, picks):
    assert new_picks(8, held, before, now) == picks
