"""What a plug-in trains inside a public encoder is saved, and no cache hides it."""

from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from mmaction.models import ActionDataPreprocessor
from torch import nn

from mmcil.apis import export, predict, score, train
from mmcil.errors import UserError
from mmcil.models import VideoTextEncoder
from mmcil.models.weights import load_weights
from mmcil.registry import MODELS
from mmcil.run.results import read_results
from tests.support.encoders import SIZE, on_encoder
from tests.support.runs import checkpoint

NORM = 'tower.network.post_layernorm.weight'


class LowRank(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer
        self.down = nn.Parameter(torch.randn(layer.in_features, 2))
        self.up = nn.Parameter(torch.zeros(2, layer.out_features))

    def forward(self, tokens):
        return self.layer(tokens) + tokens @ self.down @ self.up


@MODELS.register_module()
class TunedEncoder(VideoTextEncoder):
    """It trains its last norm and a low-rank layer, and freezes them again after each task."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        attention = self.tower.blocks[0].self_attn
        attention.v_proj = LowRank(attention.v_proj)
        self._trained = [attention.v_proj.up, self.tower.network.post_layernorm.weight]

    def begin_task(self, context):
        super().begin_task(context)
        for parameter in self._trained:
            parameter.requires_grad_(True)

    def end_task(self, context):
        self.tower.requires_grad_(False)


def test_a_state_holds_what_differs_from_the_files_and_loading_restores_the_rest(encoder):
    backbone, frames = VideoTextEncoder(str(encoder)), torch.randn(8, 3, SIZE, SIZE)
    untouched, before = deepcopy(backbone.state_dict()), backbone(frames)
    backbone.get_parameter(NORM).data[3] += 1e-6
    assert set(backbone.state_dict()) == {'digest', NORM}
    backbone.get_parameter(NORM).data.neg_()
    fresh = VideoTextEncoder(str(encoder))
    assert fresh(frames).equal(before)
    fresh.load_state_dict(backbone.state_dict())
    assert fresh(frames).equal(backbone(frames))

    backbone.load_state_dict(untouched)
    assert backbone(frames).equal(before)
    assert set(backbone.state_dict()) == {'digest'}


def test_added_layers_load_strictly(encoder):
    plain, tuned = VideoTextEncoder(str(encoder)), TunedEncoder(source=str(encoder))
    with pytest.raises(UserError, match=r'4 left over \(tower.*v_proj'):
        load_weights(plain, tuned.state_dict(), 'the run')
    with pytest.raises(UserError, match=r'4 missing \(tower.*v_proj'):
        load_weights(tuned, plain.state_dict(), 'the run')


def test_an_adapters_cache_follows_the_encoder_and_a_teacher_keeps_its_own(encoder):
    cached, plain = (VideoTextEncoder(str(encoder), adapter=dict(blocks=[1])) for _ in range(2))
    settings = cached.files.settings
    model = SimpleNamespace(data_preprocessor=ActionDataPreprocessor(settings.mean, settings.std))
    cached.begin_task(SimpleNamespace(model=model))
    frames = torch.randn(8, 3, SIZE, SIZE)
    before, teacher = cached(frames), deepcopy(cached)
    for backbone in (cached, plain):
        weight = backbone.tower.blocks[0].mlp.fc1.weight
        weight.data = weight.data.roll(1, dims=1)
    assert not plain(frames).allclose(before, atol=0.01)
    torch.testing.assert_close(cached(frames), plain(frames))
    torch.testing.assert_close(teacher(frames), before)

    for backbone in (cached, plain):
        backbone.get_parameter(NORM).requires_grad_(True)
        for _ in range(2):
            backbone(frames).square().sum().backward()
    torch.testing.assert_close(cached.get_parameter(NORM).grad, plain.get_parameter(NORM).grad)


@pytest.fixture(scope='module', params=['starter/actions', 'adapter/xclip_utd'])
def tuned_run(request, encoder, data_root, tmp_path_factory):
    options = {
        'model.backbone.type': 'mmcil.TunedEncoder',
        'model.backbone.amp': False,
        'scenario': dict(base=2, increment=2, max_tasks=2),
        'train_cfg': dict(epochs_per_task=2, base_task=dict(epochs=2)),
        'optim_wrapper.optimizer': dict(_delete_=True, type='Adam', lr=0.05),
    }
    run = tmp_path_factory.mktemp('tuned')
    cfg = on_encoder(request.param, encoder, options)
    return run, train(cfg, data_root=data_root, work_dir=run)['steps']


def test_the_stored_model_is_the_one_that_was_scored_in_every_task(tuned_run, data_root):
    run, steps = tuned_run
    first, last = (checkpoint(run, task)['state_dict'] for task in range(2))
    assert not first[f'backbone.{NORM}'].equal(last[f'backbone.{NORM}'])
    assert sum('.tower.' in name for name in last) == 5
    for task, step in enumerate(steps):
        stored = run / f'task_{task}.pth'
        assert score(stored, data_root=data_root)['metrics'] == pytest.approx(step['metrics'])
        scored = read_results(run).predictions(task)
        answers = predict(stored, [data_root / 'videos' / key for key in scored])
        for answer, entry in zip(answers, scored.values(), strict=True):
            assert answer.scores[entry['cnn']] == pytest.approx(entry['cnn_score'], abs=1e-3)


@pytest.mark.slow
def test_an_export_holds_what_was_trained(tuned_run, data_root, tmp_path):
    export(tuned_run[0], out=tmp_path / 'export')
    videos = sorted((data_root / 'videos').glob('*/*'))[:3]
    expected = [pytest.approx(answer.scores, abs=0.02) for answer in predict(tuned_run[0], videos)]
    assert [answer.scores for answer in predict(tmp_path / 'export', videos)] == expected
