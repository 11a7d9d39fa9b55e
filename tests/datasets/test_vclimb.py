"""vCLIMB's task files, its memory of frames, its loss and its scores."""

import os
import pickle
import shutil
from types import SimpleNamespace

import pytest
import torch
from mmaction.structures import ActionDataSample
from torch.nn.functional import cross_entropy

from mmcil.apis import UserError, prepare, report
from mmcil.datasets.prepare.generated import CLASSES
from mmcil.datasets.root import read_tasks
from mmcil.memory import TemporalConsistency
from mmcil.memory.frozen_recognizer import one_of_each_segment
from mmcil.models.features import clip_features
from mmcil.run.results import summarize
from mmcil.runtime.devices import Precision
from mmcil.structures import Step, Task
from tests.support.models import tiny_model
from tests.support.plugins import Stopped
from tests.support.runs import assert_same_run, checkpoint, hook, train_tiny

TASKS = [[CLASSES[4], CLASSES[1]], *([CLASSES[label]] for label in (5, 0, 3, 2))]
PLACES = dict(train=range(3), val=[3], test=[4, 5])
REPLAY = {
    'scenario': dict(_delete_=True, type='mmcil.ClassIncremental', tasks='data_root'),
    'distillers.pod': None,
    'memory': dict(condenser=None, balance=None, per_class=None, total_frames=48),
}


@pytest.fixture(scope='module')
def clips(videos, tmp_path_factory):
    """Under names like UCF101's."""
    folder = tmp_path_factory.mktemp('clips')
    for name in CLASSES[:6]:
        for place, file in enumerate(sorted((videos / name).iterdir())):
            shutil.copy(file, folder / f'{clip_name(name, place)}.mp4')
    return folder


def clip_name(name, place):
    return f'v_Class{CLASSES.index(name)}_g{place:02}_c01'


def task_file(entry=clip_name, places=PLACES):
    return {
        split: [{name: [entry(name, place) for place in own] for name in task} for task in TASKS]
        for split, own in places.items()
    }


def prepared(content, videos, folder):
    data = content if isinstance(content, bytes) else pickle.dumps(content)
    (folder / 'tasks.pkl').write_bytes(data)
    return prepare('vclimb', annotations=folder / 'tasks.pkl', videos=videos, out=folder / 'root')


def lines(root, split):
    return (root / f'{split}.txt').read_text().splitlines()


@pytest.mark.parametrize('protocol', range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_root_has_the_files_tasks_and_splits(protocol, clips, tmp_path):
    root = prepared(pickle.dumps(task_file(), protocol), clips, tmp_path)
    assert read_tasks(root) == TASKS
    assert [len(lines(root, split)) for split in PLACES] == [18, 6, 12]
    assert lines(root, 'val')[0] == 'v_Class4_g03_c01.mp4 0'


def test_stretches_run_without_repeats_or_empty_and_lost_ones(clips, tmp_path, capsys):
    def stretch(name, place):
        file = 'v_gone' if place == 9 else clip_name(name, place % 6)
        return dict(filename=file, t_start='0.1004', t_end='0.0' if place == 8 else '0.6', fps='30')

    places = dict(train=[0, 1, 1, 8, 9], val=[4])
    root = prepared(task_file(stretch, places), clips, tmp_path)
    said = capsys.readouterr().out
    assert 'lists 30 train, 6 test clips, in 5 tasks' in said
    assert '6 clip(s) are listed again' in said
    assert len(lines(root, 'train')) == 12
    assert lines(root, 'test')[0] == 'v_Class4_g04_c01.mp4#t=0.1,0.6 0'
    steps = train_tiny(root, tmp_path / 'run', REPLAY | {'scenario.max_tasks': 2})['steps']
    assert [step['videos'] for step in steps] == [[2], [2, 1]]
    assert 'events' not in steps[-1]


def test_a_kinetics_clip_is_found_under_its_times(clips, tmp_path):
    (tmp_path / 'videos/train').mkdir(parents=True)
    for name in ('a-b_000010_000020', 'c'):
        shutil.copy(next(clips.iterdir()), tmp_path / f'videos/train/{name}.mp4')
    content = dict(train=[dict(jump=['a-b', 'gone'])], test=[dict(jump=['c'])])
    root = prepared(content, tmp_path / 'videos', tmp_path)
    assert lines(root, 'train') == ['train/a-b_000010_000020.mp4 0']


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_that_a_pickle_names_is_run(clips, tmp_path):
    with pytest.raises(UserError, match='more than dicts, lists, text and numbers'):
        prepared(dict(train=[Trap(tmp_path / 'sprung')]), clips, tmp_path)
    assert not (tmp_path / 'sprung').exists()


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (b'', 'Cannot read'),
        (b'train,test\n', 'Cannot read'),
        (pickle.dumps(task_file())[:-40], 'Cannot read'),
        (b'\x80\x02]r\xff\xff\xff\x7f.', 'damaged'),
        ([], 'needs `train`'),
        (dict(train=[], val=[]), '`train` must list tasks'),
        (dict(train=[dict(a=['x']), dict(a=['y'])], val=[dict(a=[])]), 'more than one task'),
        (dict(train=[dict(a=['x'])], val=[dict(b=['y'])]), 'other classes'),
        (dict(train=[dict(a=[dict(filename='x')])], val=[dict(a=[])]), 'must be a name'),
        (dict(train=[dict(a=['x'] * 2000)] * 2000, val=[]), 'more than the limit'),
        (task_file(places=dict(train=[0, 7], test=[1])), '6 listed videos are missing'),
    ],
    ids=lambda value: value if isinstance(value, str) else '',
)
def test_a_bad_file_is_refused_with_its_cause(content, message, clips, tmp_path):
    with pytest.raises(UserError, match=message):
        prepared(content, clips, tmp_path)
    assert not (tmp_path / 'root').exists()


def test_a_root_without_tasks_is_refused(data_root, tmp_path):
    with pytest.raises(UserError, match='does not deal its classes into tasks'):
        train_tiny(data_root, tmp_path, REPLAY)


@pytest.mark.slow
@pytest.mark.parametrize('frames', [16, 4])
def test_a_budget_in_frames_holds_and_such_a_run_resumes_exactly(frames, clips, tmp_path, capsys):
    root, loss = prepared(task_file(), clips, tmp_path), dict(type='mmcil.TemporalConsistency')
    options = REPLAY | {
        'memory.source_frames': frames,
        'memory.total_frames': 7 * frames,
        'distillers.consistency': dict(loss, frames=frames),
    }
    found = train_tiny(root, tmp_path / 'whole', options)
    assert [step['classes'] for step in found['steps']] == TASKS
    sizes = [step['memory_bytes'] // (frames * 32 * 32 * 3) for step in found['steps']]
    assert sizes == [2 * 3, 3 * 2, 4, 5, 6]
    assert f'{found["summary"]["bwf"]["nme"]:.1f}' in capsys.readouterr().out.split('BWF')[-1]
    assert 'Acc NME' in report(tmp_path / 'whole')

    stop = hook('StopAtIteration', iteration=checkpoint(tmp_path / 'whole', 1)['iter'] - 1)
    with pytest.raises(Stopped):
        train_tiny(root, tmp_path / 'broken', options | stop)
    train_tiny(root, tmp_path / 'broken', options, resume=True)
    assert_same_run(tmp_path / 'broken', tmp_path / 'whole')


def test_too_few_frames_for_all_classes_are_refused_before_training(clips, tmp_path):
    with pytest.raises(UserError, match='Raise it to 48 or more'):
        train_tiny(
            prepared(task_file(), clips, tmp_path),
            tmp_path / 'run',
            REPLAY | {'memory.total_frames': 47},
        )
    assert not list(tmp_path.glob('run/*.pth'))


def test_replay_comes_to_every_stored_frame_within_its_own_segment():
    draws = torch.stack([one_of_each_segment(torch.arange(16), 8) for _ in range(30)])
    assert (draws // 2).eq(torch.arange(8)).all()
    assert len(draws.unique()) == 16


def test_the_loss_is_half_that_of_the_clip_and_half_that_of_its_few_frames():
    model, part = tiny_model(3).eval(), TemporalConsistency(frames=2)
    part.begin_task(SimpleNamespace(model=model, precision=Precision()))
    pixels, labels = torch.randint(256, (3, 8, 3, 32, 32), dtype=torch.uint8), torch.arange(3)
    samples = [
        ActionDataSample(source_frames=clip[[2, 6]], metainfo=dict(from_memory=row == 2))
        for row, clip in enumerate(pixels)
    ]
    samples = [sample.set_gt_label(row) for row, sample in enumerate(samples)]

    def logits_of(clips):
        inputs = model.data_preprocessor.preprocess(list(clips), None)[0]
        return model.cls_head.classify(clip_features(model, inputs))

    sparse = torch.cat([pixels[:2, [2] * 4 + [6] * 4], pixels[2:]])
    whole, few = (cross_entropy(logits_of(clips), labels) for clips in (pixels, sparse))
    student = dict(cls_head=logits_of(pixels)[:, None, :, None, None])
    step = Step(model, student, None, dict(inputs=pixels, data_samples=samples), Task(0, ()))
    assert abs(whole - few) > 1e-4
    torch.testing.assert_close(whole + part(step)['loss'], (whole + few) / 2)


def test_acc_and_bwf_weigh_a_task_by_its_classes_and_take_its_first_score():
    matrix, sizes = [[60], [90, 80], [30, 70, 50]], [3, 2, 1]
    steps = [
        dict(classes=['x'] * size, metrics=dict(cnn=0), per_task=dict(cnn=row))
        for row, size in zip(matrix, sizes, strict=True)
    ]
    summary = summarize(steps)
    assert summary['acc']['cnn'] == pytest.approx((3 * 30 + 2 * 70 + 50) / 6)
    assert summary['bwf']['cnn'] == pytest.approx((3 * 30 + 2 * 10) / 5)
    assert summary['forgetting']['cnn'] == (60 + 10) / 2
