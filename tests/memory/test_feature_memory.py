"""Runs on a frozen encoder, from their first task to an extension."""

import shutil
from collections import Counter

import pytest
import torch
from mmaction.models import ActionDataPreprocessor
from torch.nn.modules.module import register_module_forward_pre_hook

from mmcil.apis import Predictor, UserError, extend, predict, score, train
from mmcil.cli.main import main
from mmcil.commands.prepare import make_root
from mmcil.datasets.prepare.generated import CLASSES, generate_videos
from mmcil.models.encoders.towers import VisionTower
from tests.support.encoders import WIDTH, on_encoder, train_actions, write_encoder
from tests.support.extending import root_of
from tests.support.plugins import Stopped
from tests.support.runs import assert_same_run, checkpoint, hook, results, train_tiny

IN_TASKS = dict(scenario=dict(base=2, increment=2, order_seed=1))
RIDGE = {'model.cls_head.type': 'mmcil.RidgeHead', 'model.cls_head.random_features': 40}


def all_scores(run, videos):
    return [one.scores | dict(unknown=one.unknown) for one in predict(run, videos, top=100)]


@pytest.mark.first_case_quick
@pytest.mark.parametrize('options', [{}, {'memory.per_class': 2}, RIDGE | {'memory.per_class': 2}])
def test_tasks_in_any_order_end_with_joint_trainings_model(
    options, encoder, data_root, videos, tmp_path
):
    train_actions(encoder, data_root, tmp_path / 'tasks', options | IN_TASKS)
    train_actions(encoder, data_root, tmp_path / 'joint', options)
    joint = all_scores(tmp_path / 'joint', videos)
    assert all_scores(tmp_path / 'tasks', videos) == [pytest.approx(one, abs=1e-4) for one in joint]
    assert len({tuple(one.values()) for one in joint}) == len(joint)


def test_it_resumes_bit_for_bit(actions_run, encoder, data_root, tmp_path):
    train_actions(encoder, data_root, tmp_path, IN_TASKS | {'scenario.max_tasks': 1})
    train_actions(encoder, data_root, tmp_path, IN_TASKS, resume=True)
    assert_same_run(tmp_path, actions_run)
    assert score(tmp_path)['metrics'] == results(tmp_path)['steps'][-1]['metrics']


def test_its_bytes_are_two_for_each_channel_of_a_video(actions_run):
    sizes = [step['memory_bytes'] for step in results(actions_run)['steps']]
    assert sizes == [videos * (2 * WIDTH + 600) * 2 for videos in (6, 12, 18)]


def test_a_class_of_ten_clips_is_all_that_an_extension_encodes(actions_run, tmp_path):
    generate_videos(tmp_path / 'videos', per_class=10, classes=CLASSES[6:7])
    make_root('folder', tmp_path / 'videos', tmp_path / 'root', test_fraction=0)
    passes = Counter()

    def count(module, inputs):
        if isinstance(module, ActionDataPreprocessor):
            passes.update(one.key for one in inputs[0]['data_samples'])

    with register_module_forward_pre_hook(count):
        steps = extend(actions_run, data_root=tmp_path / 'root', work_dir=tmp_path / 'run')['steps']
    assert passes == {f'{path.parent.name}/{path.name}': 1 for path in tmp_path.glob('videos/*/*')}
    assert steps[-1]['videos'] == [4, 4, 4, 0]
    names = checkpoint(tmp_path / 'run', 3)['state_dict']
    assert [name for name in names if name.startswith('backbone')] == ['backbone.digest']
    assert not (tmp_path / 'run/encoders').exists()


def test_names_add_classes_that_videos_can_teach_later(encoder, videos, data_root, tmp_path):
    classes = sorted(path.name for path in videos.iterdir())
    first, later = classes[:4], classes[4:]
    train_actions(encoder, root_of(videos, first, tmp_path / 'a'), tmp_path / 'first')
    flags = ['--work-dir', str(tmp_path / 'named'), '--names', *later]
    assert main(['extend', str(tmp_path / 'first'), *flags]) == 0
    assert results(tmp_path / 'named')['steps'][-1]['classes'] == later
    (found,) = predict(tmp_path / 'named', next(videos.glob('*/*')), top=9)
    assert found.scores.keys() == {*first, *later}
    assert score(tmp_path / 'named', data_root=data_root)['videos'] == [8, 4]

    extend(
        tmp_path / 'named',
        data_root=root_of(videos, later, tmp_path / 'b'),
        work_dir=tmp_path / 'taught',
    )
    train_actions(encoder, data_root, tmp_path / 'joint')
    joint = all_scores(tmp_path / 'joint', videos)
    assert all_scores(tmp_path / 'taught', videos) == [
        pytest.approx(one, abs=1e-4) for one in joint
    ]


def test_a_run_may_start_from_names_alone(encoder, videos, data_root, tmp_path):
    train_actions(encoder, None, tmp_path / 'named', names=['sit up', 'run', ' run', 'wave'])
    found = predict(tmp_path / 'named', videos)
    assert {frozenset(one.scores) for one in found} == {frozenset(['sit up', 'run', 'wave'])}
    assert len({tuple(one.scores.values()) for one in found}) == len(found)
    assert found[0].confidence is None
    steps = extend(tmp_path / 'named', data_root=data_root, work_dir=tmp_path / 'more')['steps']
    assert steps[-1]['videos'] == [0, 12]


def test_mistakes_with_names_are_named(actions_run, finished_run, captioning_run, tmp_path):
    known = results(actions_run)['steps'][0]['classes'][0]
    for number, (run, names, message) in enumerate(
        [
            (actions_run, [], 'Say what to learn'),
            (actions_run, [known], 'already'),
            (actions_run, ['12'], 'has no word'),
            (actions_run, ['run,', 'sit'], 'ends in a comma'),
            (actions_run, ['Run', 'run'], 'differ only in case'),
            (actions_run, ['a' * 201], 'over 200'),
            (finished_run, ['run'], 'cannot learn a class from its name'),
            (captioning_run, ['run'], '--names needs a recognizer'),
        ]
    ):
        with pytest.raises(UserError, match=message):
            extend(run, names=names, work_dir=tmp_path / str(number), trust=True)


def test_a_missing_or_other_encoder_is_named_and_an_embedded_one_serves(
    data_root, videos, tmp_path
):
    source, video = write_encoder(tmp_path / 'encoder'), next(videos.glob('*/*'))
    train_actions(source, data_root, tmp_path / 'plain')
    train_actions(source, data_root, tmp_path / 'embedded', dict(embed_encoders=True))
    expected = predict(tmp_path / 'plain', video)
    write_encoder(source, seed=1)
    with pytest.raises(UserError, match='is not the one that the run was trained with'):
        predict(tmp_path / 'plain', video)
    shutil.rmtree(source)
    with pytest.raises(UserError, match='is not a folder here'):
        predict(tmp_path / 'plain', video)
    moved = (tmp_path / 'embedded').rename(tmp_path / 'moved')
    assert predict(moved, video) == expected
    extend(moved, names=['wave'], work_dir=tmp_path / 'more')
    shutil.rmtree(moved)
    assert 'wave' in predict(tmp_path / 'more', video, top=9)[0].scores


def test_a_stored_run_downloads_no_encoder_that_it_likes(actions_run, videos, tmp_path):
    foreign = checkpoint(actions_run, 0)
    foreign['config']['model']['backbone']['source'] = 'no/such'
    torch.save(foreign, tmp_path / 'foreign.pth')
    with pytest.raises(UserError, match=r'would be downloaded\. If you trust'):
        predict(tmp_path / 'foreign.pth', videos)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        (dict(memory=None), "needs `memory.type='mmcil.FeatureMemory'`"),
        (
            {'model.cls_head': dict(_delete_=True, type='mmcil.CosineHead', in_channels=None)},
            'RidgeHead',
        ),
        ({'train_cfg.epochs_per_task': 1}, 'set the epochs to 0'),
        ({'model.data_preprocessor.std': [9, 9, 9]}, r'std=\[58.395,57.12,57.375\]'),
        ({'model.cls_head.names': False, 'model.cls_head.name_worth': 2}, 'needs `names=True`'),
        ({'model.backbone.revision': 'main'}, 'has no `revision`'),
        ({'model.backbone.num_segments': 4}, '8 frames, and the backbone takes 4'),
    ],
)
def test_settings_that_cannot_act_are_refused(options, message, encoder, data_root, tmp_path):
    with pytest.raises(UserError, match=message):
        train_actions(encoder, data_root, tmp_path, options)


def test_only_a_public_encoder_is_embedded(data_root, tmp_path):
    with pytest.raises(UserError, match='this run has neither'):
        train_tiny(data_root, tmp_path, dict(embed_encoders=True))


def adapting(encoder, options):
    short = {'train_cfg.base_task.epochs': 2, 'train_dataloader.batch_size': 4}
    return on_encoder('adapter/xclip_utd', encoder, IN_TASKS | short | options)


@pytest.mark.first_case_quick
@pytest.mark.parametrize('later_epochs', [0, 2])
def test_an_adapter_trains_when_asked_and_resumes_bit_for_bit(
    later_epochs, encoder, data_root, tmp_path, monkeypatch
):
    cfg = adapting(encoder, {'train_cfg.epochs_per_task': later_epochs})
    clips, tapped = [], VisionTower.tapped
    monkeypatch.setattr(VisionTower, 'tapped', lambda *given: clips.append(0) or tapped(*given))
    train(cfg, data_root=data_root, work_dir=tmp_path / 'whole')
    # 18 videos train, 12 test, three try the pipelines, and a task that trains counts its GFLOPs.
    assert len(clips) == 18 + 12 + 3 + (3 if later_epochs else 1)
    before, after = (checkpoint(tmp_path / 'whole', task) for task in (0, 2))
    name = 'backbone.adapter.channel_logits'
    assert before['state_dict'][name].equal(after['state_dict'][name]) == (not later_epochs)

    flags = dict(data_root=data_root, work_dir=tmp_path / 'broken')
    with pytest.raises(Stopped):
        train(cfg, cfg_options=hook('StopAtIteration', iteration=3 + 2 * later_epochs), **flags)
    train(cfg, resume=True, **flags)
    assert_same_run(tmp_path / 'broken', tmp_path / 'whole')


def test_sums_cannot_follow_an_adapter(encoder, data_root, tmp_path):
    cfg = adapting(encoder, {'train_cfg.epochs_per_task': 1, 'memory.per_class': 1})
    with pytest.raises(UserError, match='cannot follow a backbone that trains'):
        train(cfg, data_root=data_root, work_dir=tmp_path)


@pytest.mark.parametrize('name', ['shrinkage', 'name_worth', 'motion_weight'])
def test_a_solved_head_takes_no_other_settings(name, actions_run):
    with pytest.raises(UserError, match='solved already'):
        Predictor(actions_run, cfg_options={f'model.cls_head.{name}': 1})
