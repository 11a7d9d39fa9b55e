import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmcil.apis import Predictor, Segment, UserError, extend, predict
from mmcil.cli.main import main
from mmcil.inference.answers import webvtt
from mmcil.inference.recognizer import Outputs, Recognizer
from mmcil.inference.timeline import label_timeline
from mmcil.models.encoders.towers import VisionTower
from mmcil.video.frames import HeldFrames
from mmcil.video.identity import identify
from mmcil.video.reader import VideoReader
from tests.support.encoders import train_actions, write_encoder
from tests.support.extending import root_of
from tests.support.runs import checkpoint, results, train_tiny

CALIBRATED = {
    'extra_parts.calibration.type': 'mmcil.Calibrator',
    'scenario.max_tasks': 1,
    'scenario.base': None,
}


def frames_of(*paths):
    return np.stack([frame for path in paths for frame in VideoReader(path)])


def write_frames(path, frames, fps=10):
    with av.open(str(path), 'w') as file:
        stream = file.add_stream('libx264rgb', fps, dict(crf='0'))
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], 'rgb24'
        for frame in (*(av.VideoFrame.from_ndarray(one) for one in frames), None):
            file.mux(stream.encode(frame))
    return path


@pytest.fixture(scope='module')
def predictor(actions_run):
    return Predictor(actions_run, top=6)


def test_every_form_of_a_video_gets_one_answer(predictor, actions_run, videos):
    path = next(videos.glob('*/*'))
    (expected,) = predict(actions_run, path, top=6)
    with path.open('rb') as file:
        assert predictor(path) == predictor(str(path)) == predictor(file) == expected
    for video in (
        path.read_bytes(),
        io.BytesIO(path.read_bytes()),
        frames_of(path),
        list(frames_of(path)),
    ):
        assert predictor(video) == replace(expected, video='')
    assert expected.confidence == pytest.approx(expected.scores[expected.label], abs=1e-4)


@pytest.mark.parametrize('run', ['actions_run', 'finished_run'])
def test_batches_and_threads_answer_as_single_calls(run, videos, request):
    predictor, paths = Predictor(request.getfixturevalue(run)), sorted(videos.glob('*/*'))[::2]
    alone = list(map(predictor, paths))
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(predictor, paths)) == alone
    for batch in (paths, np.stack(list(map(frames_of, paths)))):
        assert [one.scores for one in predictor(batch)] == [
            pytest.approx(one.scores, abs=1e-4) for one in alone
        ]
    assert predictor([]) == []


@pytest.mark.parametrize(
    ('video', 'message'),
    [
        (b'no video', 'does not decode'),
        ('absent.mp4', 'absent.mp4 cannot be read'),
        (io.StringIO('text'), 'not a StringIO'),
        (None, 'not a NoneType'),
        (np.zeros((8, 3, 32, 32), np.uint8), r'not uint8 \[8, 3, 32, 32\]'),
        (np.zeros((8, 32, 32, 3)), 'not float64'),
        (np.zeros((32, 32, 3), np.uint8), 'Frames must be RGB'),
        (np.zeros((0, 32, 32, 3), np.uint8), 'Frames must be RGB'),
        ([np.zeros((side, 32, 3), np.uint8) for side in (8, 9)], 'several kinds'),
    ],
)
def test_what_is_no_video_is_named(video, message, predictor):
    with pytest.raises(UserError, match=message):
        predictor(video)


def test_rejecting_takes_the_labels_of_the_least_familiar(actions_run, videos, capsys):
    plain = predict(actions_run, videos)
    assert (
        main(['predict', str(actions_run), str(videos), '--reject', '--keep', '0.3', '--json']) == 0
    )
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [one['label'] for one in lines] == [
        None if one.unknown > 0.3 else one.label for one in plain
    ]
    assert [one['scores'] for one in lines] == [one.scores for one in plain]
    assert 0 < sum(one['label'] is None for one in lines) < len(lines)


def test_a_blank_video_gets_no_label_unless_asked(predictor, actions_run, videos, tmp_path, capsys):
    clip = frames_of(next(videos.glob('*/*')))
    black = write_frames(tmp_path / 'black.mp4', np.zeros_like(clip))
    assert predictor(black).label is None
    assert predictor(clip).label
    assert Predictor(actions_run, reject=0.99)(black).label is None
    for flags, is_rejected in ([], True), (['--no-reject'], False):
        assert main(['predict', str(actions_run), str(black), *flags]) == 0
        assert ('no known class' in capsys.readouterr().out) == is_rejected
    found = predictor.timeline(np.concatenate([clip, *[0 * clip] * 3]), fps=10).segments
    assert found[0].label
    assert found[-1].label is None


def test_a_trained_head_is_calibrated_on_validation_clips_that_may_be_gone(
    videos, finished_run, tmp_path
):
    with pytest.raises(UserError, match='not calibrated'):
        Predictor(finished_run, reject=True)
    classes = sorted(path.name for path in videos.iterdir())
    for name, own in dict(a=classes[:5], b=classes[5:]).items():
        root = root_of(videos, own, tmp_path / name)
        (root / 'val.txt').write_text(
            (root / 'val.txt').read_text() + (root / 'test.txt').read_text()
        )
        (root / 'test.txt').write_text('')
    train_tiny(tmp_path / 'a/root', tmp_path / 'first', CALIBRATED)
    (tmp_path / 'a').rename(tmp_path / 'gone')
    extend(tmp_path / 'first', data_root=tmp_path / 'b/root', work_dir=tmp_path / 'second')
    stored = checkpoint(tmp_path / 'second', 1)
    clips = stored['parts']['extra_parts.calibration']['clips']
    assert sorted(clip['label'] for clip in clips) == sorted([*range(6)] * 3)
    assert results(tmp_path / 'second')['steps'][1]['memory_bytes'] > sum(
        len(one['jpeg']) for one in clips
    )

    paths = {identify(path): path for path in videos.glob('*/*')}
    found = predict(tmp_path / 'second', [paths[clip['video']] for clip in clips], top=6)
    assert np.mean([one.unknown for one in found]) == pytest.approx(0.5, abs=0.1)
    scale = stored['state_dict']['cls_head.calibration.scale'].item()
    tempered = np.array(list(found[0].scores.values())) ** scale
    assert found[0].confidence == pytest.approx(tempered[0] / tempered.sum(), abs=1e-4)


class Brightness(Recognizer):
    """A frame's class is the value of its pixels."""

    classes, clip_seconds, clip_frames, is_calibrated = 'abc', None, 4, False

    def __init__(self):
        self.held = []

    def prepare(self, video):
        frames = video.frames((2 * np.arange(4) + 1) * len(video) // 8)
        self.held.append(len(video._decoded))
        return [frame[0, 0, 0] for frame in frames]

    def answer(self, prepared):
        return [Outputs(np.bincount(one, minlength=3) / 4) for one in prepared]


@given(st.lists(st.integers(1, 70), min_size=1, max_size=3), st.sampled_from([0.1, 0.8, 1.3]))
def test_segments_tile_a_video_and_follow_its_actions(lengths, seconds):
    truth = np.repeat(np.arange(len(lengths)), lengths)
    video, recognizer = HeldFrames(np.uint8(truth)[:, None, None, None].repeat(3, 3)), Brightness()
    video.fps = 10
    segments, whole = label_timeline(recognizer, video, seconds)
    assert (segments[0].start, segments[-1].end) == (0, len(truth) / 10)
    assert all(a.end == b.start and a.label != b.label for a, b in pairwise(segments))
    found = ''.join(one.label * round(10 * (one.end - one.start)) for one in segments)
    wrong = sum(label != 'abc'[true] for label, true in zip(found, truth, strict=True))
    assert wrong <= (len(lengths) - 1) * max(10 * seconds, 4)
    assert whole.scores.sum() == pytest.approx(1)
    assert max(recognizer.held) <= 8


def test_windows_share_the_features_of_an_image_encoder(data_root, videos, tmp_path, monkeypatch):
    source = write_encoder(tmp_path / 'encoder', 'siglip')
    options = {'model.backbone.motion': False, 'model.backbone.amp': False}
    for split in ('train', 'val', 'test'):
        options[f'{split}_dataloader.dataset.pipeline.3.follow_motion'] = False
    train_actions(source, data_root, tmp_path / 'run', options)
    predictor, frames = (
        Predictor(tmp_path / 'run'),
        frames_of(*sorted(videos.glob('*/*'))[::6])[:64],
    )
    encoded, forward = [], VisionTower.forward
    monkeypatch.setattr(
        VisionTower, 'forward', lambda tower, x: encoded.append(len(x)) or forward(tower, x)
    )
    shared = predictor.timeline(frames, window=1.6, fps=10)
    assert sum(encoded) == 64 / 2
    predictor.model.model.backbone.encodes_frames_alone = False
    plain = predictor.timeline(frames, window=1.6, fps=10)
    assert sum(encoded) == 32 + 7 * 8
    assert (shared.segments, shared.scores) == (
        plain.segments,
        pytest.approx(plain.scores, abs=1e-4),
    )
    with pytest.raises(UserError, match='Give its `fps`'):
        predictor.timeline(frames)


@pytest.fixture(scope='module')
def long(videos, tmp_path_factory):
    """Four clips of each of six classes."""
    paths = [path for folder in sorted(videos.iterdir()) for path in sorted(folder.iterdir())[:4]]
    return write_frames(tmp_path_factory.mktemp('long') / 'long.mp4', frames_of(*paths))


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def test_a_long_video_of_several_actions_gets_its_segments_and_no_label(actions_run, videos, long):
    predictor, clip = Predictor(actions_run), min(videos.glob('*/*'))
    timeline = predictor.timeline(long)
    assert timeline.label is None
    assert len({one.label for one in timeline.segments}) > 2
    found = predictor([long, clip, Pipe(long.read_bytes())])
    assert found == [timeline, predictor(clip), replace(timeline, video='')]
    assert found[1].segments is None
    workers = {'test_dataloader.num_workers': 1}
    assert predict(actions_run, long, cfg_options=workers) == [timeline]
    assert predictor.embed(long).shape == predictor.embed(clip).shape

    (whole,) = predict(actions_run, long, timeline=False)
    assert (whole.label, whole.segments) == (next(iter(whole.scores)), None)


def test_a_long_video_of_one_action_keeps_its_label(actions_run, videos, tmp_path):
    predictor, clip = Predictor(actions_run), min(videos.glob('*/*'))
    found = predictor(write_frames(tmp_path / 'again.mp4', frames_of(*[clip] * 20)))
    assert found.segments
    assert found.label == predictor(clip).label


def test_text_and_tables_show_segments_and_confidence(actions_run, videos, long, tmp_path, capsys):
    command = ['predict', str(actions_run), str(min(videos.glob('*/*'))), str(long)]
    clip, timeline = predict(actions_run, command[2:])
    assert main(command) == 0
    first, _, *segments = capsys.readouterr().out.splitlines()
    assert first.endswith(f'(confidence {clip.confidence:.2f})')
    assert [line.split()[2] for line in segments] == [one.label for one in timeline.segments]
    assert main([*command, '--out', str(tmp_path / 'a.csv')]) == 0
    rows = csv.DictReader((tmp_path / 'a.csv').read_text('utf-8-sig').splitlines())
    assert [(row['label'], row['class_1'], float(row['end'] or 0)) for row in rows] == [
        (clip.label, clip.label, 0),
        *((one.label, '', one.end) for one in timeline.segments),
    ]
    assert main([*command, '--no-timeline']) == 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + 2


def test_a_timeline_gives_subtitles(actions_run, long, tmp_path, capsys):
    command = [
        'predict',
        str(actions_run),
        str(long),
        '--timeline',
        '--vtt',
        str(tmp_path),
        '--json',
    ]
    assert main(command) == 0
    segments = json.loads(capsys.readouterr().out)['segments']
    assert len(segments) > 1
    with av.open(str(tmp_path / 'long.vtt')) as file:
        cues = [(one.pts / 1000, bytes(one).decode()) for one in file.demux() if one.size]
    assert cues == [(one['start'], one['label']) for one in segments]
    assert main(command) == 1
    assert 'long.vtt already' in capsys.readouterr().err


def test_a_label_stays_text_in_subtitles():
    segments = [
        Segment(0, 59.9996, '<b>a --> b\n\n&'),
        Segment(60, 70, None),
        Segment(70, 3601.5, 'c'),
    ]
    assert webvtt(segments) == (
        'WEBVTT\n\n00:00:00.000 --> 00:01:00.000\n&lt;b&gt;a --&gt; b &amp;\n'
        '\n00:01:10.000 --> 01:00:01.500\nc\n'
    )


@pytest.mark.parametrize(
    ('flags', 'message'),
    [
        ('--window 2', 'need --timeline'),
        ('--timeline --window 0', 'above 0'),
        ('--keep 0.5', 'needs --reject'),
        ('--reject --keep 90', 'below 1'),
        ('--reject --by nme', "Only a recognizer's head"),
    ],
)
def test_flags_that_cannot_act_are_refused(flags, message, actions_run, videos, capsys):
    assert main(['predict', str(actions_run), str(videos), *flags.split()]) == 1
    assert message in capsys.readouterr().err
