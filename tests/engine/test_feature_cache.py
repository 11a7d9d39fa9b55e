"""A backbone that does not change encodes each video once."""

import shutil
from collections import Counter

import pytest
from mmaction.models import ActionDataPreprocessor

from mmcil.apis import extend, score
from mmcil.datasets.prepare.generated import CLASSES
from tests.support.extending import root_of
from tests.support.runs import assert_same_run, files, results, train_tiny

FROZEN = {
    'train_cfg': dict(epochs_per_task=0, base_task=dict(epochs=0)),
    'memory.condenser': None,
    'scenario': dict(base=2, increment=2, order_seed=None),
}


@pytest.fixture
def encoded(monkeypatch):
    """How often each sample has entered the model, apart from the checks on single ones."""
    counts, real = Counter(), ActionDataPreprocessor.forward

    def counting(self, data, training=False):
        if len(data['data_samples']) > 1:
            counts.update((one.key, one.from_memory) for one in data['data_samples'])
        return real(self, data, training)

    monkeypatch.setattr(ActionDataPreprocessor, 'forward', counting)
    return counts


@pytest.fixture
def first_run(videos, tmp_path):
    root = root_of(videos, CLASSES[:4], tmp_path / 'old')
    train_tiny(root, tmp_path / 'first', FROZEN)
    return tmp_path / 'first'


def test_each_video_and_exemplar_is_encoded_once(encoded, first_run, videos, tmp_path):
    extend(first_run, data_root=root_of(videos, CLASSES[4:6], tmp_path), work_dir=tmp_path / 'more')
    assert set(encoded.values()) == {1}
    assert len(encoded) == 6 * (3 + 2 + 2)
    assert score(tmp_path / 'more')['metrics'] == results(tmp_path / 'more')['steps'][-1]['metrics']


def test_it_changes_no_prediction(encoded, data_root, tmp_path):
    train_tiny(data_root, tmp_path / 'without', FROZEN | {'train_cfg.cache_features': False})
    assert max(encoded.values()) == 3
    assert not (tmp_path / 'without/feature_cache.pth').exists()
    train_tiny(data_root, tmp_path / 'with', FROZEN)
    assert files(tmp_path / 'with/predictions') == files(tmp_path / 'without/predictions')


@pytest.mark.slow
def test_a_resumed_run_is_exact(data_root, tmp_path):
    train_tiny(data_root, tmp_path / 'whole', FROZEN)
    train_tiny(data_root, tmp_path / 'broken', FROZEN | {'scenario.max_tasks': 1})
    train_tiny(data_root, tmp_path / 'broken', FROZEN, resume=True)
    assert_same_run(tmp_path / 'broken', tmp_path / 'whole')


@pytest.mark.first_case_quick
@pytest.mark.parametrize(
    'options',
    [
        {'train_cfg.epochs_per_task': 1},
        {'model.data_preprocessor.mean': [0, 0, 0]},
        {'earlier_data.0.test_dataloader.dataset.pipeline.1.num_clips': 16},
    ],
)
def test_other_weights_or_settings_encode_again(options, encoded, first_run, videos, tmp_path):
    old = {line.split()[0] for line in (tmp_path / 'old/root/test.txt').read_text().splitlines()}
    if 'earlier_data' in str(options):
        options = options | {'test_dataloader.dataset.pipeline.1.num_clips': 16}
    root = root_of(videos, CLASSES[4:6], tmp_path)
    extend(first_run, data_root=root, work_dir=tmp_path / 'more', cfg_options=options)
    assert {encoded[key, False] for key in old} == {2}


def test_a_video_is_known_by_its_bytes(encoded, first_run, tmp_path):
    root = tmp_path / 'old/root'
    first, second, *_ = (line.split()[0] for line in (root / 'test.txt').read_text().splitlines())
    for key in (first, second):
        content = bytearray((root / 'videos' / key).read_bytes())
        content[content.index(b'Lavf')] = ord('l')
        (root / 'videos' / key).write_bytes(content)
    (first_run / 'task_1.pth').unlink()
    train_tiny(root, first_run, FROZEN, resume=True)
    tested = {line.split()[0] for line in (root / 'test.txt').read_text().splitlines()}
    assert {key for key in tested if encoded[key, False] > 1} == {first, second}


def test_a_damaged_file_is_named_and_costs_only_time(first_run, videos, tmp_path, capsys):
    root = root_of(videos, CLASSES[4:6], tmp_path)
    damaged = shutil.copytree(first_run, tmp_path / 'damaged')
    (damaged / 'feature_cache.pth').write_bytes(b'half')
    for run in (first_run, damaged):
        extend(run, data_root=root, work_dir=f'{run}_more')
    assert 'feature_cache.pth is damaged' in capsys.readouterr().out
    assert files(tmp_path / 'first_more/predictions') == files(
        tmp_path / 'damaged_more/predictions'
    )


def test_a_run_that_trains_its_backbone_keeps_no_file(finished_run):
    assert not (finished_run / 'feature_cache.pth').exists()
