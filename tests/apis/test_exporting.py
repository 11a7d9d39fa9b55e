import json
import shutil
import sys
from copy import deepcopy
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import Compose

from mmcil.apis import Predictor, UserError, export, forget, predict
from mmcil.commands import export as exporting
from mmcil.config import load_config
from mmcil.datasets.lists import video_info
from mmcil.inference.exported import segment_middles
from mmcil.inference.onnx_export import Encoder, Preprocessing
from mmcil.video.transforms import with_reader
from tests.support.launching import run
from tests.support.runs import REPOSITORY, slow_unless

VERSION_1 = REPOSITORY / 'tests/releases/0.2.0/export'
LIGHT_PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(
    'torch mmengine mmaction mmcv cv2 scipy h5py tqdm PIL onnx transformers yaml'.split()
))
from mmcil.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(scope='module')
def exported(actions_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp('exported')
    export(actions_run, out=folder)
    return folder


@cache
def pipeline_of(name):
    return with_reader(load_config(name).test_pipeline, 'pyav')


@given(
    st.integers(1, 40),
    st.integers(20, 400),
    st.integers(20, 400),
    st.sampled_from(
        ['finetune/tsm_r18_utd', 'finetune/tsm_r34_ucf101', 'starter/actions', 'starter/dinov2']
    ),
)
def test_the_graph_preprocesses_as_the_pipeline_does(length, height, width, name):
    steps = deepcopy(pipeline_of(name))
    if name == 'finetune/tsm_r18_utd':  # In enlarging by area, OpenCV's rounding skips a row.
        height, width = height + 64, width + 64
    frames = np.random.default_rng(0).integers(256, size=(length, height, width, 3), dtype=np.uint8)
    if name == 'finetune/tsm_r34_ucf101':
        steps[3]['scale'], steps[4]['crop_size'] = (-1, 37), 32
    expected = Compose(steps)(video_info('') | dict(filename=frames, label=0))['inputs']
    plan = Preprocessing.of(steps)
    found = Encoder(None, plan).views(torch.tensor(frames[segment_middles(length, plan.frames)]))
    assert (found - expected).abs().mean() < 0.5


def test_the_starter_answers_as_under_pytorch(exported, actions_run, videos):
    def numbers(model):
        found = predict(model, videos, top=6)
        scores = ([score for _, score in sorted(one.scores.items())] for one in found)
        return np.c_[list(scores), [(one.confidence, one.unknown) for one in found]]

    assert np.abs(numbers(exported) - numbers(actions_run)).mean(axis=0).max() < 0.02
    frames = np.random.default_rng(0).integers(256, size=(50, 32, 75, 3), dtype=np.uint8)
    ours, theirs = (Predictor(one).timeline(frames, fps=10) for one in (exported, actions_run))
    assert ours.segments == theirs.segments
    assert Predictor(exported)(0 * frames[:8]).label is None
    assert str(actions_run.parent).encode() not in (exported / 'model.onnx').read_bytes()


@pytest.mark.parametrize(
    ('name', 'int8'),
    [
        ('finished_run', True),
        slow_unless(False, 'finished_run', False),
        slow_unless(False, 'actions_run', True),
    ],
)
def test_other_exports_give_nearly_all_of_pytorchs_labels(name, int8, videos, tmp_path, request):
    original = request.getfixturevalue(name)
    kept = set(Path(torch.hub.get_dir()).glob('mmcil_exports/*'))
    about = export(original, out=tmp_path / 'new', int8=int8, trust=True)
    # Weights that the run's videos have shaped stay nowhere else.
    assert (set(Path(torch.hub.get_dir()).glob('mmcil_exports/*')) == kept) == (
        name == 'finished_run'
    )
    ours, theirs = (
        [one.label for one in predict(model, videos)] for model in (tmp_path / 'new', original)
    )
    assert np.mean(np.array(ours) == theirs) >= (0.85 if int8 else 0.97)
    assert about['check']['videos'] == 9
    operators = {node.op_type for node in onnx.load(tmp_path / 'new/model.onnx').graph.node}
    kinds = {'MatMulInteger', 'MatMulNBits'} if name == 'actions_run' else {'QuantizeLinear'}
    assert (kinds <= operators) == int8


def test_predicting_imports_nothing_heavy(exported, actions_run, videos):
    video = next(videos.glob('*/*'))
    line = run(
        sys.executable, '-c', LIGHT_PROGRAM, 'predict', exported, video, '--json', '--timeline'
    )
    assert json.loads(line)['label'] == predict(exported, video)[0].label
    for command, message in [
        (['predict', actions_run, video], 'a run needs PyTorch'),
        (['train', 'x'], 'can only predict'),
    ]:
        assert message in run(sys.executable, '-c', LIGHT_PROGRAM, *command, succeeds=False)


def test_an_export_that_answers_otherwise_is_not_kept(actions_run, exported, tmp_path, monkeypatch):
    for step in ('write_encoder', 'append_head'):
        monkeypatch.setattr(exporting, step, lambda _, to: shutil.copy(exported / to.name, to))
    with pytest.raises(UserError, match='so it was not kept'):
        export(actions_run, out=tmp_path / 'new', cfg_options={'model.backbone.trend': 20})
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_after_an_update_only_the_head_is_exported(
    exported, actions_run, videos, tmp_path, monkeypatch
):
    written, write = [], exporting.write_encoder
    monkeypatch.setattr(exporting, 'write_encoder', lambda *a: written.append(1) or write(*a))
    forget(actions_run, classes=Predictor(exported).classes[0], work_dir=tmp_path / 'run')
    export(tmp_path / 'run', out=tmp_path / 'quick')
    ours, theirs = Predictor(tmp_path / 'quick'), Predictor(tmp_path / 'run')
    assert (written, len(ours.classes)) == ([], 5)
    for video in sorted(videos.glob('*/*'))[::7]:
        assert ours(video).scores == pytest.approx(theirs(video).scores, abs=0.02)
        assert ours.embed(video) == pytest.approx(theirs.embed(video), abs=0.02)

    for graph in Path(torch.hub.get_dir()).glob('mmcil_exports/*/model.onnx'):
        overwrite_512_bytes(graph)
    export(tmp_path / 'run', out=tmp_path / 'anew')
    assert written == [1]
    assert Predictor(tmp_path / 'anew')(video) == ours(video)


def test_mistakes_are_named(exported, actions_run, tmp_path):
    with pytest.raises(UserError, match='is not empty'):
        export(actions_run, out=exported)
    with pytest.raises(UserError, match='cannot be exported'):
        export(
            actions_run,
            out=tmp_path / 'new',
            cfg_options={'test_dataloader.dataset.pipeline.1.clip_len': 2},
        )
    with pytest.raises(UserError, match='no class means'):
        Predictor(exported, by='nme')


def overwrite_512_bytes(path):
    """Of weights, where they leave a graph that loads and gives NaN."""
    content = path.read_bytes()
    weights = max((tensor.raw_data for tensor in onnx.load(path).graph.initializer), key=len)
    start = content.index(weights)
    path.write_bytes(content[:start] + b'\xff' * 512 + content[start + 512 :])


def changed(**values):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | values))


def swap_classes(path):
    changed(classes=json.loads(path.read_text())['classes'][::-1])(path)


@pytest.mark.parametrize(
    ('name', 'damage'),
    [
        ('model.onnx', overwrite_512_bytes),
        ('model.onnx', Path.unlink),
        ('model.onnx', lambda path: shutil.copy(VERSION_1 / 'model.onnx', path)),
        ('export.json', swap_classes),
        ('export.json', changed(clip_seconds=9.0)),
        ('export.json', changed(format_version=1)),
        ('export.json', changed(format_version='2')),
        ('export.json', lambda path: path.write_text('{')),
        ('export.json', lambda path: path.write_text('[]')),
        ('export.json', Path.unlink),
    ],
)
def test_damage_is_named_before_any_answer(name, damage, exported, tmp_path):
    damage(shutil.copytree(exported, tmp_path / 'copy') / name)
    with pytest.raises(UserError, match=f'copy/{name} is missing or damaged'):
        Predictor(tmp_path / 'copy')


def test_another_layout_of_the_description_is_no_damage(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / 'copy') / 'export.json'
    about = json.loads(path.read_text())
    path.write_text(json.dumps(about, sort_keys=True, indent=4), newline='\r\n')
    assert Predictor(tmp_path / 'copy').classes == about['classes']
    assert about['format_version'] == 2
    assert about['model_sha256'] == sha256((exported / 'model.onnx').read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ('name', 'damage', 'message'),
    [
        ('model.onnx', overwrite_512_bytes, 'model.onnx is missing or damaged .*not finite'),
        ('model.onnx', lambda path: path.write_text('x'), 'model.onnx is missing or damaged'),
        ('export.json', changed(classes=['a']), 'names 1 classes'),
        ('export.json', changed(classes='ab'), 'must be a list of names'),
        ('export.json', changed(frames=3), 'is missing or damaged'),
        ('export.json', changed(clip_seconds=float('nan')), 'must be a number'),
        ('export.json', changed(format_version=3), 'Upgrade mmcil'),
    ],
)
def test_a_damaged_export_without_checksums_gives_no_label(name, damage, message, tmp_path):
    damage(shutil.copytree(VERSION_1, tmp_path / 'copy') / name)
    with pytest.raises(UserError, match=message):
        predict(tmp_path / 'copy', VERSION_1.parent / 'labelled/videos')
