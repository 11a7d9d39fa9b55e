import re
import shutil
from types import SimpleNamespace

import pytest

from mmcil.errors import UserError
from mmcil.video.reader import VideoReader
from tests.support.plugins import Stopped
from tests.support.runs import assert_same_run, files, hook, train_tiny


@pytest.mark.slow
def test_a_run_states_the_size_first_and_resumes_exactly_without_the_cache(
    data_root, tmp_path, capsys
):
    options = {'frame_cache.folder': str(tmp_path / 'cache')}
    train_tiny(data_root, tmp_path / 'whole', options)
    output, stored = capsys.readouterr().out, files(tmp_path / 'cache')
    stated = re.search(r'will take about ([\d.]+)kB for 1[78] video', output)
    assert stated.start() < output.index('Task 0')
    assert len(stored) == 18
    assert float(stated[1]) * 1000 == pytest.approx(sum(map(len, stored.values())), rel=0.2)

    with pytest.raises(Stopped):
        train_tiny(data_root, tmp_path / 'broken', options | hook('StopAtIteration', iteration=8))
    shutil.rmtree(tmp_path / 'cache')
    options['train_dataloader.num_workers'] = 2
    train_tiny(data_root, tmp_path / 'broken', options, resume=True)
    assert_same_run(tmp_path / 'broken', tmp_path / 'whole')


@pytest.mark.slow
def test_more_epochs_open_no_more_videos(data_root, tmp_path, monkeypatch):
    opened, read = [], VideoReader.__init__
    monkeypatch.setattr(VideoReader, '__init__', lambda *a: opened.append(1) or read(*a))
    for epochs in (1, 3):
        options = {
            'frame_cache.folder': str(tmp_path / f'cache{epochs}'),
            'train_cfg.base_task.epochs': epochs,
            'scenario.max_tasks': 1,
        }
        train_tiny(data_root, tmp_path / f'run{epochs}', options)
        if epochs == 1:
            once = len(opened)
    assert len(opened) == 2 * once > 0


def test_a_disk_without_room_stops_the_run_before_training(data_root, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, 'disk_usage', lambda _: SimpleNamespace(free=1000))
    with pytest.raises(UserError, match=r'is free\. Choose another `frame_cache.folder`'):
        train_tiny(data_root, tmp_path / 'run', {'frame_cache.folder': str(tmp_path / 'cache')})
    assert not list(tmp_path.rglob('*.pth'))


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'frame_cache.quality': 101}, '`frame_cache` is wrong: `quality` must be .* to 100'),
        ({'frame_cache.size': 1}, "`frame_cache` is wrong: .*'size'"),
        ({'frame_cache.folder': None}, '`folder` must be a path'),
        ({'frame_cache': True}, '`frame_cache` is wrong: .*frame_cache.quality=90'),
        ({'frame_cache.folder': '/dev/null/cache'}, 'Cannot write /dev/null/cache'),
        (
            {'frame_cache': {}, 'train_dataloader.dataset.pipeline.0.type': 'OpenCVInit'},
            'needs a training pipeline with DecordInit',
        ),
    ],
)
def test_mistakes_are_named(options, message, data_root, tmp_path):
    with pytest.raises(UserError, match=message):
        train_tiny(data_root, tmp_path, options)
