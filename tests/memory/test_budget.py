from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmcil.errors import UserError
from mmcil.memory.budget import Budget, ClassQuota, Share, fill, room_for_new
from mmcil.memory.buffer import ExemplarBuffer
from mmcil.memory.shards import Record
from mmcil.memory.writer import EncodedExemplar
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
    assert Budget(per_class, total).share(classes=4) == (share, inf)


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


@pytest.mark.slow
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
    assert room_for_new(Share(8, inf), [record(1)] * held, before, now) == (picks, inf)


def record(size, label=0, key=''):
    return Record(key, label, size, 'raw', (), 8, '', video=f'{label}/{key}')


def test_bytes_are_shared_out_as_exemplars_are():
    share = Budget(per_class_bytes=900, total_bytes=3203).share(classes=4)
    assert share == (inf, 800)
    assert room_for_new(share, [record(700)], videos_before=30, videos_now=10) == (10, 200)


def test_a_class_keeps_its_best_that_fit_and_no_worse_one_in_a_gap():
    old = [record(size, key=str(size)) for size in (40, 30, 50, 5)] + [record(99, label=1)]
    assert Budget(total_bytes=300).keep(old, 3, [record(10, label=2)]) == [*old[:2], old[4]]


@given(st.lists(st.integers(1, 100), min_size=1, max_size=30), st.integers(1, 1000), st.booleans())
def test_filling_takes_the_best_videos_and_stays_within_the_room(sizes, room, at_once):
    quota = ClassQuota(sizes, room)
    fill([quota], lambda asked: [EncodedExemplar(record(size), '') for size in asked], at_once)
    taken = [one.record.size for one in quota.taken()]
    assert taken == sizes[: len(taken)]
    assert len(taken) == 1 or sum(taken) <= room
    if len(taken) < len(sizes):
        # It stops where the next is too large, or is likely to be.
        assert sum(taken) + max(sizes[len(taken)], sum(taken) / len(taken)) > room


@pytest.mark.slow
@pytest.mark.parametrize('condenser', [{}, {'memory.condenser': None}], ids=['frames', 'clips'])
def test_a_budget_in_bytes_holds_on_disk_and_nothing_is_compressed_twice(
    data_root, tmp_path, condenser
):
    options = {**TOTAL, 'memory.total': None, 'memory.codec': dict(type='mmcil.JPEGCodec')}
    limit = 15_000 if condenser else 6_000
    train_tiny(data_root, tmp_path, {**options, **condenser, 'memory.total_bytes': limit})
    first, _, last = (checkpoint(tmp_path, task)['parts']['memory']['records'] for task in range(3))
    on_disk = sum(map(len, files(tmp_path / 'memory').values()))
    assert limit / 2 < on_disk == results(tmp_path)['steps'][-1]['memory_bytes'] <= limit
    assert {one['label'] for one in last} == set(range(6))
    assert {one['sha256'] for one in last if one['label'] < 2} < {one['sha256'] for one in first}


def test_too_few_bytes_for_one_exemplar_a_class_are_refused_before_training(data_root, tmp_path):
    with pytest.raises(UserError, match=r'`memory.total_bytes` is 18,000.*above 18,432'):
        train_tiny(data_root, tmp_path, {'memory.total_bytes': 18_000})
    assert not list(tmp_path.glob('*.pth'))
