"""A run knows its videos by content: what it learned, under which label, and what scores it."""

import json
import os
import shutil

import pytest

from mmcil.apis import UserError, extend, extract, forget, predict, report, score, train
from mmcil.commands.prepare import make_root
from mmcil.datasets.prepare.generated import CLASSES, write_video
from mmcil.run.run import Run
from mmcil.video.identity import identify
from tests.support.encoders import WIDTH, captions_starter, train_actions
from tests.support.plugins import Watch
from tests.support.runs import checkpoint, files, hook, results, train_tiny

NAMES = ['climb_stairs', 'golf', 'wave']
ONE_TASK = {
    'scenario': dict(base=None, increment=None, order_seed=None),
    'train_cfg': dict(epochs_per_task=1, base_task=dict(epochs=1)),
    'memory': dict(per_class=9, condenser=None),
}


def write_root(root, videos, **lists):
    """Lists as a user may write them, or as an earlier release did. A folder names the class."""
    classes = sorted({key.split('/')[0] for keys in lists.values() for key in keys})
    root.mkdir(parents=True)
    (root / 'videos').symlink_to(videos)
    (root / 'classes.txt').write_text('\n'.join(classes))
    for split in ('train', 'test'):
        lines = (f'{key} {classes.index(key.split("/")[0])}\n' for key in lists.get(split, ()))
        (root / f'{split}.txt').write_text(''.join(lines))
    return root


def keys(numbers, names=NAMES):
    return [f'{name}/{number:02}.mp4' for name in names for number in numbers]


@pytest.fixture
def folder(tmp_path):
    """Eight videos of each class, all of one size."""
    for name, look in zip(NAMES, CLASSES[::2], strict=False):
        for number in range(8):
            write_video(path := tmp_path / f'v/{name}/{number:02}.mp4', look, number)
            padding = 20_000 - path.stat().st_size
            with path.open('ab') as file:
                file.write(padding.to_bytes(4, 'big') + b'free' + bytes(padding - 8))
    return tmp_path / 'v'


@pytest.fixture
def first_root(folder, tmp_path):
    return write_root(tmp_path / 'first_root', folder, train=keys(range(4)), test=keys([4, 5]))


@pytest.fixture
def first(encoder, first_root, tmp_path):
    train_actions(encoder, first_root, tmp_path / 'first')
    return tmp_path / 'first'


def learned(run):
    return {entry.keys[0]: entry.label for entry in Run.open(run).ledger.learned.values()}


def scored(run):
    last = len(results(run)['steps']) - 1
    return set(json.loads((run / f'predictions/task_{last}.json').read_text())['predictions'])


def all_scores(run, folder):
    return [pytest.approx(video.scores, abs=1e-4) for video in predict(run, folder, top=9)]


def move(folder, old, new):
    (folder / new).parent.mkdir(exist_ok=True)
    (folder / old).rename(folder / new)


def test_a_grown_folder_and_a_retry_teach_each_video_once(first, encoder, folder, tmp_path, capsys):
    root = write_root(tmp_path / 'root', folder, train=keys([0, 1, 2, 3, 6]), test=keys([4, 5, 7]))
    extend(first, data_root=root, work_dir=tmp_path / 'second')
    assert '12 video(s) are skipped, since the run has learned them' in capsys.readouterr().out
    last = extend(tmp_path / 'second', data_root=root, work_dir=tmp_path / 'third')['steps'][-1]
    assert 'nothing new to learn' in capsys.readouterr().out
    once = train_actions(encoder, root, tmp_path / 'once')['steps'][-1]
    assert (last['memory_bytes'], last['metrics']) == (once['memory_bytes'], once['metrics'])
    assert last['videos'] == [6, 3, 0]
    found = [video.scores for video in predict(tmp_path / 'third', folder, top=9)]
    assert found == all_scores(tmp_path / 'once', folder)


def test_videos_that_change_sides_are_never_both_learned_and_scored(first, folder, tmp_path):
    root = write_root(tmp_path / 'root', folder, train=keys([2, 3, 4]), test=keys([0, 1, 5, 6]))
    extend(first, data_root=root, work_dir=tmp_path / 'second')
    assert learned(tmp_path / 'second').keys() == set(keys(range(5)))
    assert scored(tmp_path / 'second') == set(keys([5, 6]))
    assert score(tmp_path / 'second')['videos'] == [3, 3]
    assert score(first, data_root=root)['videos'] == [6]


@pytest.mark.first_case_quick
@pytest.mark.parametrize(
    'options', [{}, {'memory.per_class': 1}], ids=['all features', 'sums of features']
)
@pytest.mark.parametrize('side', ['train', 'test'])
def test_a_known_video_under_another_class_is_corrected(
    side, options, encoder, first_root, folder, tmp_path, capsys
):
    train_actions(encoder, first_root, tmp_path / 'first', options)
    for number in (0, 1):
        move(folder, f'wave/0{number}.mp4', f'golf/was_wave_{number}.mp4')
    lists = dict(train=['golf/06.mp4'], test=[])
    lists[side] += (moved := ['golf/was_wave_0.mp4', 'golf/was_wave_1.mp4'])
    root = write_root(tmp_path / 'root', folder, **lists)
    extend(tmp_path / 'first', data_root=root, work_dir=tmp_path / 'second')
    assert "are corrected: golf/was_wave_0.mp4 (was 'wave')" in capsys.readouterr().out

    right = [key for key in keys(range(4)) if (folder / key).exists()] + ['golf/06.mp4', *moved]
    assert learned(tmp_path / 'second') == {key: key.split('/')[0] for key in right}
    train_actions(
        encoder, write_root(tmp_path / 'all', folder, train=right), tmp_path / 'once', options
    )
    found = [video.scores for video in predict(tmp_path / 'second', folder, top=9)]
    assert found == all_scores(tmp_path / 'once', folder)


def test_a_method_that_trains_learns_only_what_is_new_or_corrected(first_root, folder, tmp_path):
    train_tiny(first_root, tmp_path / 'first', ONE_TASK)
    (folder / 'wave').rename(folder / 'greet')
    names = ['climb_stairs', 'golf', 'greet']
    root = write_root(
        tmp_path / 'root',
        folder,
        train=[*keys(range(4), names), 'golf/04.mp4'],
        test=keys([5], names),
    )
    run = tmp_path / 'second'
    steps = extend(tmp_path / 'first', data_root=root, work_dir=run, cfg_options=hook('Watch'))[
        'steps'
    ]
    trained_on = {
        key for seen in Watch.seen for key, _, replayed in seen['samples'] if not replayed
    }
    assert trained_on == {'golf/04.mp4', *keys(range(4), ['greet'])}
    assert [step['classes'] for step in steps] == [names[:2], ['greet']]
    records = checkpoint(run, 1)['parts']['memory']['records']
    assert {(record['key'], names[record['label']]) for record in records} == learned(run).items()
    assert steps[-1]['memory_bytes'] == sum(map(len, files(run / 'memory').values()))
    assert scored(run) == {'climb_stairs/04.mp4', *keys([5], names)}


def test_copies_and_leaks_in_lists_go_unless_the_lists_are_official(encoder, folder, tmp_path):
    for name in ('copy', 'leak'):
        shutil.copy(folder / 'golf/00.mp4', folder / f'golf/{name}.mp4')
    lists = dict(train=[*keys(range(4)), 'golf/copy.mp4'], test=[*keys([4]), 'golf/leak.mp4'])
    root = write_root(tmp_path / 'root', folder, **lists)
    for is_official, samples in ((False, 12), (True, 13)):
        run, options = tmp_path / str(is_official), ONE_TASK | hook('Watch')
        Watch.seen.clear()
        train_tiny(root, run, options | dict(official_lists=is_official))
        assert len({key for seen in Watch.seen for key, *_ in seen['samples']}) == samples
        assert ('golf/leak.mp4' in scored(run)) == is_official
        assert score(run)['videos'] == [3 + is_official]

    shutil.copy(folder / 'golf/00.mp4', folder / 'wave/03.mp4')
    with pytest.raises(UserError, match=r"one video under several classes: golf/00.mp4 as 'golf'"):
        train_actions(encoder, root, tmp_path / 'run')


def test_forgetting_takes_a_video_with_its_copies_and_no_namesake(encoder, folder, tmp_path):
    shutil.copy(folder / 'wave/00.mp4', copy := folder / 'wave/00 (1).mp4')
    root = write_root(tmp_path / 'root', folder, train=[*keys(range(4)), 'wave/00 (1).mp4'])
    train_actions(encoder, root, run := tmp_path / 'run')
    video, expected = identify(copy), set(keys(range(4))) - {'wave/00.mp4'}
    assert forget(run, videos=folder / 'wave/00.mp4', work_dir=tmp_path / 'by file') is True
    copy.unlink()
    assert forget(run, videos=copy, work_dir=tmp_path / 'by path') is True
    for new in (tmp_path / 'by file', tmp_path / 'by path'):
        assert learned(new).keys() == expected
        assert results(new)['steps'][-1]['memory_bytes'] == 11 * (2 * WIDTH + 600) * 2
        for name in (video, 'wave/00'):
            assert name.encode() not in b''.join(files(new).values())


def test_a_forgotten_video_comes_back_only_when_asked(first, folder, tmp_path):
    forget(first, videos=folder / 'golf/00.mp4', work_dir=(less := tmp_path / 'less'))
    (folder / 'golf/00.mp4').rename(folder / 'wave/renamed.mp4')
    root = write_root(tmp_path / 'root', folder, train=['wave/renamed.mp4', 'golf/07.mp4'])
    with pytest.raises(UserError, match=r'1 video\(s\) that the run has forgotten: wave/renamed'):
        extend(less, data_root=root, work_dir=tmp_path / 'more')
    assert not (tmp_path / 'more').exists()
    extend(less, data_root=root, work_dir=tmp_path / 'more', relearn=True)
    assert learned(tmp_path / 'more').keys() - learned(less) == {'wave/renamed.mp4', 'golf/07.mp4'}


@pytest.mark.parametrize('options', [{}, {'memory.per_class': 0}])
def test_a_forgotten_test_video_leaves_the_score_and_the_cache(
    options, encoder, first_root, folder, tmp_path
):
    train_actions(encoder, first_root, run := tmp_path / 'run', options)
    video = identify(folder / 'golf/04.mp4').encode()
    assert video in (run / 'feature_cache.pth').read_bytes()
    assert forget(run, videos=folder / 'golf/04.mp4', work_dir=(new := tmp_path / 'new')) is True
    assert (new / 'feature_cache.pth').exists()
    assert not [path for path, data in files(new).items() if video in data or b'golf/04' in data]
    assert score(new)['videos'] == score(new, data_root=first_root)['videos'] == [5]
    assert extend(new, data_root=first_root, work_dir=tmp_path / 'more')['steps'][-1]['videos'] == [
        5,
        0,
    ]
    (folder / 'golf/04.mp4').unlink()
    assert score(new)['videos'] == [5]


def test_scores_that_forgetting_dropped_are_said_to_be(first, folder, tmp_path, capsys):
    forget(first, classes='wave', work_dir=tmp_path / 'without')
    root = write_root(tmp_path / 'root', folder, train=['golf/06.mp4'], test=['golf/07.mp4'])
    extend(tmp_path / 'without', data_root=root, work_dir=tmp_path / 'more')
    report(tmp_path / 'more', out=tmp_path / 'report.html')
    page = (tmp_path / 'report.html').read_text()
    assert 'no scores after task 0: `mmcil forget` dropped them' in page
    assert 'for lack of' not in page + capsys.readouterr().out


def test_a_class_is_known_in_another_spelling(first, folder, tmp_path):
    move(folder, 'golf/06.mp4', 'Golf/06.mp4')
    move(folder, 'climb_stairs/06.mp4', 'climb stairs/06.mp4')
    root = write_root(tmp_path / 'root', folder, train=['Golf/06.mp4', 'climb stairs/06.mp4'])
    extend(first, data_root=root, work_dir=tmp_path / 'second')
    assert Run.open(tmp_path / 'second').classes == tuple(NAMES)
    assert learned(tmp_path / 'second')['climb stairs/06.mp4'] == 'climb_stairs'
    with pytest.raises(UserError, match='knows Golf already'):
        extend(first, names='Golf', work_dir=tmp_path / 'named')


@pytest.mark.parametrize('loader', ['train', 'val', 'test'])
def test_features_of_two_pipelines_are_not_mixed(loader, first, first_root, tmp_path):
    key = f'{loader}_dataloader.dataset.pipeline.3.crop_size'
    with pytest.raises(UserError, match=f'Cannot extend with another {key}'):
        extend(first, data_root=first_root, work_dir=tmp_path / 'new', cfg_options={key: 48})


def test_a_replaced_video_gets_new_features(encoder, folder, tmp_path):
    table = tmp_path / 'captions.csv'
    rows = [f'{key},a clip of {key[:4]} number {key[-5]}\n' for key in keys(range(2))]
    table.write_text(''.join(['video,caption\n', *rows]))
    make_root('table', folder, root := tmp_path / 'root', [table], test_fraction=0)
    extract(root, config := captions_starter(encoder))
    before, status = files(root / 'features'), (folder / 'golf/00.mp4').stat()
    move(folder, 'wave/07.mp4', 'golf/00.mp4')
    os.utime(folder / 'golf/00.mp4', ns=(status.st_atime_ns, status.st_mtime_ns))

    with pytest.raises(UserError, match='have changed since their features'):
        train(config, data_root=root, work_dir=tmp_path / 'run')
    extract(root, config)
    after = files(root / 'features')
    assert [path for path in sorted(before) if before[path] != after[path]] == [
        'xclip8/golf__00.mp4.npy',
        'xclip8/stream.json',
    ]
    train(config, data_root=root, work_dir=tmp_path / 'run', cfg_options={'model.neighbours': 1})
    assert predict(tmp_path / 'run', folder / 'golf/00.mp4')[0].caption.endswith('golf number 0')


def test_an_untouched_video_is_not_read_again(first, first_root, tmp_path, monkeypatch):
    monkeypatch.setattr('mmcil.datasets.source.identify', pytest.fail)
    assert extend(first, data_root=first_root, work_dir=tmp_path / 'new')['steps'][-1][
        'videos'
    ] == [6, 0]


def test_extensions_leave_no_file_open(first, first_root, tmp_path):
    counts = []
    for number in range(3):
        extend(first, data_root=first_root, work_dir=tmp_path / str(number))
        counts.append(len(os.listdir('/proc/self/fd')))
    assert counts[1] == counts[2]
