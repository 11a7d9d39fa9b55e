"""From labelled stretches of recordings to the events of a new one."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmcil.apis import Predictor, UserError, export, extend, extract, forget, score, train
from mmcil.evaluation.events import score_events
from mmcil.frozen.events import BACKGROUND, cell_labels, events_by_clips, windows_of
from mmcil.video.identity import identify
from tests.support.encoders import captions_starter, train_actions
from tests.support.recordings import (
    TEST,
    root_of,
    write_footage,
)
from tests.support.runs import checkpoint, results, train_tiny


@pytest.fixture(scope='module')
def footage(tmp_path_factory):
    return write_footage(tmp_path_factory.mktemp('footage'))


@pytest.fixture(scope='module')
def run(footage, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp('events')
    train_actions(encoder, root_of(*footage, folder / 'root'), folder / 'run')
    return folder / 'run'


def timeline(model, footage):
    return Predictor(model).timeline(footage[0] / '3.mp4').segments


def assert_alike(ours, theirs, tolerance=1e-4):
    assert ours == theirs
    confidences = ([segment.confidence for segment in side] for side in (ours, theirs))
    assert next(confidences) == pytest.approx(next(confidences), abs=tolerance)


def test_events_are_found_with_background_and_one_far_shorter_than_any_learned(run, footage):
    segments = timeline(run, footage)
    assert [segment.label for segment in segments] == [name for name, _ in TEST]
    ends = np.cumsum([seconds for _, seconds in TEST])
    assert [segment.end for segment in segments] == pytest.approx(ends, abs=0.51)
    assert all(0.5 < segment.confidence <= 1 for segment in segments)


def test_the_run_test_and_the_report_score_the_timeline_that_predict_gives(run, footage):
    (stored,) = json.loads((run / 'timelines/task_0.json').read_text())['timelines'].values()
    assert [tuple(one.values())[:3] for one in stored['answer']] == [
        (segment.start, segment.end, segment.label) for segment in timeline(run, footage)
    ]
    scores = results(run)['steps'][0]['events']
    assert scores == score(run)['events'] == score_events([stored])
    assert (scores['f1@50'], scores['time'] > 90) == (100, True)
    page = (run / 'report.html').read_text()
    assert page.count('class="lane"') == 2
    assert 'wave, 12.5 to 14 s' in page
    assert 'events' not in score(run, cfg_options={'test_evaluator.events': False})


def test_classes_in_steps_and_recordings_by_extension_end_as_training_once_does(
    run, footage, encoder, tmp_path
):
    folder, rows = footage
    old = shutil.copytree(folder, tmp_path / 'old')
    first = [row for row in rows if row[0] in ('0.mp4', '1.mp4') and row[3] != 'wave']
    steps = dict(scenario=dict(base=1, increment=1))
    train_actions(
        encoder, root_of(old, first, tmp_path / 'a', test_fraction=0), tmp_path / '1', steps
    )
    assert 'wave' not in [segment.label for segment in timeline(tmp_path / '1', footage)]
    mislabelled = [(*row[:3], 'golf', row[4]) if row[0] == '2.mp4' else row for row in rows]
    root = root_of(old, mislabelled, tmp_path / 'b')
    extend(tmp_path / '1', data_root=root, work_dir=tmp_path / '2')
    shutil.rmtree(old)
    root = root_of(folder, [row for row in rows if row[0] in ('2.mp4', '3.mp4')], tmp_path / 'c')
    extend(tmp_path / '2', data_root=root, work_dir=tmp_path / '3')
    assert_alike(timeline(tmp_path / '3', footage), timeline(run, footage))


def test_forgetting_a_recording_is_exact(run, footage, encoder, tmp_path):
    folder, rows = footage
    assert forget(run, videos=folder / '1.mp4', work_dir=tmp_path / 'less')
    root = root_of(folder, [row for row in rows if row[0] != '1.mp4'], tmp_path / 'root')
    train_actions(encoder, root, tmp_path / 'once')
    assert_alike(timeline(tmp_path / 'less', footage), timeline(tmp_path / 'once', footage))
    assert identify(folder / '1.mp4').encode() not in (tmp_path / 'less/task_0.pth').read_bytes()


def test_a_forgotten_stretch_takes_its_frames_along_until_it_is_learned_again(
    run, footage, tmp_path
):
    folder, _ = footage
    with pytest.raises(UserError, match=r'Its stretches are 0\.mp4#t=18,23'):
        forget(run, videos=f'{folder}/0.mp4#t=3,9', work_dir=tmp_path / 'less')
    forget(run, videos=f'{folder}/0.mp4#t=3,8', work_dir=tmp_path / 'less')
    memory = checkpoint(tmp_path / 'less', 0)['parts']['memory']
    cells = memory['recordings'][identify(folder / '0.mp4')]['cells']
    assert [place for place, window in enumerate(cells) if not window.any()] == [1, 2, 3]
    assert len(memory['bank']['videos']) == 11
    beside = root_of(
        folder, [('0.mp4', 1, 2.5, 'pour', 'train')], tmp_path / 'b', fully_labelled=True
    )
    extend(tmp_path / 'less', data_root=beside, work_dir=tmp_path / 'beside')
    later = checkpoint(tmp_path / 'beside', 1)['parts']['memory']['recordings']
    assert later[identify(folder / '0.mp4')]['cells'].equal(cells)
    extend(
        tmp_path / 'less',
        data_root=run.with_name('root'),
        work_dir=tmp_path / 'again',
        relearn=True,
    )
    assert_alike(timeline(tmp_path / 'again', footage), timeline(run, footage))


def test_a_recording_that_is_learned_in_part_scores_no_event_and_no_shared_frame(
    run, footage, tmp_path
):
    root = root_of(
        footage[0], [('3.mp4', 1, 4, 'golf', 'train')], tmp_path / 'root', test_fraction=0
    )
    last = extend(run, data_root=root, work_dir=tmp_path / 'run')['steps'][-1]
    assert (last['videos'], 'events' in last) == ([3, 0], False)


def test_times_that_are_drawn_anew_replace_the_old_ones(run, footage, encoder, tmp_path):
    folder, rows = footage
    rows = [(video, start + 0.25, *rest) for video, start, *rest in rows]
    rows[0] = ('0.mp4', 2.75, 8, 'wave', 'train')
    root = root_of(folder, rows, tmp_path / 'root')
    extended = extend(run, data_root=root, work_dir=tmp_path / 'run')['steps'][-1]
    once = train_actions(encoder, root, tmp_path / 'once')['steps'][-1]
    assert (extended['events'], sum(extended['videos'])) == (once['events'], 4)
    assert_alike(timeline(tmp_path / 'run', footage), timeline(tmp_path / 'once', footage))


def test_a_forgotten_test_stretch_is_not_scored_as_background(run, footage, tmp_path):
    forget(run, videos=f'{footage[0]}/3.mp4#t=0,5.5', work_dir=tmp_path / 'run')
    scores = score(tmp_path / 'run')
    assert (scores['videos'], 'events' in scores) == ([3], False)


def test_a_class_that_came_as_clips_is_named_in_a_hint(run, footage, videos, tmp_path):
    clip = next(videos.glob('*/*'))
    root = root_of(clip.parent, [(clip.name, 'sit')], tmp_path / 'root', 'video,label')
    extend(run, data_root=root, work_dir=tmp_path / 'run')
    assert 'cannot find sit' in Predictor(tmp_path / 'run').timeline(footage[0] / '3.mp4').hint


def test_background_is_learned_only_once_recordings_count_as_fully_labelled(
    run, footage, encoder, tmp_path
):
    root = root_of(*footage, tmp_path / 'root', fully_labelled=False)
    assert 'events' not in train_actions(encoder, root, tmp_path / 'run')['steps'][0]
    labels = [segment.label for segment in timeline(tmp_path / 'run', footage)]
    assert (labels[0], labels[-1], None in labels) == ('golf', 'pour', False)
    extend(tmp_path / 'run', data_root=run.with_name('root'), work_dir=tmp_path / 'full')
    assert_alike(timeline(tmp_path / 'full', footage), timeline(run, footage))


@pytest.mark.slow
def test_an_export_finds_the_same_events(run, footage, tmp_path):
    export(run, out=tmp_path / 'model')
    assert_alike(timeline(tmp_path / 'model', footage), timeline(run, footage), 0.05)
    (tmp_path / 'model/events.npz').unlink()
    with pytest.raises(UserError, match='does not match its checksum'):
        Predictor(tmp_path / 'model')


def test_a_method_that_trains_takes_stretches_and_decord_is_refused(run, footage, tmp_path):
    options = {'scenario': dict(base=2, increment=1), 'frame_cache': dict(folder=str(tmp_path))}
    steps = train_tiny(run.with_name('root'), tmp_path / 'run', options)['steps']
    assert ['events' in step for step in steps] == [False, True]
    (stored,) = json.loads((tmp_path / 'run/timelines/task_1.json').read_text())[
        'timelines'
    ].values()
    assert [one['end'] for one in stored['answer']] == [
        segment.end for segment in timeline(tmp_path / 'run', footage)
    ]
    with pytest.raises(UserError, match=r'takes only whole files, and not .*#t='):
        score(tmp_path / 'run', cfg_options={'video_reader': 'decord'})


def test_a_captioner_learns_and_forgets_stretches(footage, encoder, tmp_path):
    folder, rows = footage
    rows = [(*row[:3], f'someone does {row[3]}', row[4]) for row in rows]
    root = root_of(folder, rows, tmp_path / 'root', 'video,start,end,caption,split')
    extract(root, config := captions_starter(encoder))
    train(config, data_root=root, work_dir=tmp_path / 'run')
    found = json.loads((tmp_path / 'run/predictions/task_0.json').read_text())['predictions']
    assert [one['caption'] for one in found.values()] == [
        one['references'][0] for one in found.values()
    ]
    forget(tmp_path / 'run', videos=f'{folder}/0.mp4#t=3,8', work_dir=tmp_path / 'less')
    assert len(checkpoint(tmp_path / 'less', 0)['state_dict']['features']) == 11


def segments(*rows):
    return [dict(start=start, end=end, label=label) for start, end, label in rows]


def test_scores_worked_out_on_paper():
    truth = segments((0, 4, 'a'), (3, 6, 'b'), (8, 10, 'a'))
    answer = segments((0, 1.5, 'a'), (1.5, 2, None), (2, 3.5, 'a'), (3.5, 7, 'b'), (7, 10, None))
    # Right: 0-1.5, 2-6 and 7-8. The first event takes one of its two answers, at an IoU of 3/8.
    assert score_events([dict(truth=truth, answer=answer)]) == pytest.approx(
        {'time': 65, 'f1@25': 200 * 2 / 6, 'f1@50': 200 * 1 / 6}
    )


def test_the_shorter_of_two_overlapping_stretches_labels_a_cell():
    assert cell_labels(3, 6, [(1, 1.5, 7), (0.5, 2.5, 4)]).tolist() == [-1, 4, 7, 4, 4, BACKGROUND]


def test_one_doubtful_window_does_not_break_an_event():
    scores = np.array([[0.9, 0.1]] * 3 + [[0.3, 0.7]] + [[0.9, 0.1]] * 2 + [[0.02, 0.98]] * 2)
    assert [event[:3] for event in events_by_clips(scores, 16, 8)] == [(0, 12, 0), (12, 16, 1)]


@given(st.floats(0.04, 5000))
def test_windows_tile_a_recording(seconds):
    starts, ends = np.transpose(windows_of(seconds))
    assert (starts[0], ends[-1]) == pytest.approx((0, seconds), abs=1e-3)
    assert np.array_equal(starts[1:], ends[:-1])
    assert (ends - starts).max() <= 3.001
