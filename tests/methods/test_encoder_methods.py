"""LoRA, L2P and GPM, as shipped and as a user's own files, and what they need of mmcil."""

import importlib
import re
from types import SimpleNamespace

import pytest
import torch
from mmaction.models import Recognizer2D
from torch import nn

from mmcil.apis import Predictor, export, extend, predict, report, train
from mmcil.config import leaves
from mmcil.methods import GradientProjection, KeyPull, LoRAEncoder, PromptPool, gpm
from mmcil.models import GrowingModule, TaskCrossEntropy, VideoTextEncoder, sum_over_layers
from mmcil.models.layer_outputs import read_layers
from mmcil.registry import MODELS, PARTS
from mmcil.structures import Part, Sample, Step, Task
from tests.support.encoders import SIZE, WIDTH, on_encoder, write_encoder
from tests.support.extending import root_of
from tests.support.plugins import Stopped
from tests.support.runs import (
    REPOSITORY,
    assert_equal_weights,
    checkpoint,
    hook,
    results,
    train_tiny,
)

OWN_CLASSES = 'LoRAEncoder|PromptPool|KeyPull|GradientProjection'
METHODS = ['lora', 'l2p', 'gpm']
OPTIONS = {
    'scenario': dict(base=2, increment=2, order_seed=None),
    'train_cfg': dict(epochs_per_task=2, base_task=dict(epochs=2)),
    'train_dataloader.batch_size': 4,
    'auto_scale_lr.base_batch_size': 4,
    'optim_wrapper.optimizer.lr': 0.01,
}


@pytest.fixture(scope='module')
def deep_encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp('deep') / 'encoder', blocks=3)


@pytest.fixture(scope='module')
def runs(deep_encoder, data_root, tmp_path_factory):
    folders = {method: tmp_path_factory.mktemp(method) for method in METHODS}
    for method, folder in folders.items():
        cfg = on_encoder(f'{method}/xclip_utd', deep_encoder, OPTIONS)
        train(cfg, data_root=data_root, work_dir=folder)
    return folders


@pytest.mark.first_case_quick
@pytest.mark.parametrize('method', METHODS)
def test_a_copy_outside_the_package_resumes_extends_and_predicts(
    method, runs, deep_encoder, videos, tmp_path, monkeypatch
):
    source = (REPOSITORY / f'mmcil/methods/{method}.py').read_text()
    (tmp_path / f'my_{method}.py').write_text(re.sub(OWN_CLASSES, r'My\g<0>', source))
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(f'my_{method}')
    cfg = on_encoder(f'{method}/xclip_utd', deep_encoder, OPTIONS)
    cfg.merge_from_dict(
        {
            '.'.join(path): value.replace('.', '.My')
            for path, value in leaves(cfg.to_dict())
            if path[-1] == 'type' and re.search(OWN_CLASSES, value)
        }
    )
    known = checkpoint(runs[method], 2)['tasks']
    old = root_of(videos, known[0] + known[1], tmp_path / 'old')
    new = root_of(videos, known[2], tmp_path / 'new')
    flags = dict(data_root=old, work_dir=tmp_path / 'run')
    with pytest.raises(Stopped):
        train(cfg, cfg_options=hook('StopAtIteration', iteration=7), **flags)
    train(cfg, resume=True, **flags)
    extend(tmp_path / 'run', data_root=new, work_dir=tmp_path / 'more')
    ours, shipped = (checkpoint(one, 2) for one in (tmp_path / 'more', runs[method]))
    assert 'mmcil.My' in str(ours['config'])
    assert_equal_weights(ours['state_dict'], shipped['state_dict'])
    video = next((new / 'videos').glob('*/*.mp4'))
    (found,), (expected,) = (predict(one, video) for one in (tmp_path / 'more', runs[method]))
    assert found.scores == expected.scores


def test_lora_starts_as_its_encoder_and_is_a_change_of_its_weights(encoder):
    tuned, plain = (
        LoRAEncoder(1, rank=2, scale=3, source=str(encoder)),
        VideoTextEncoder(str(encoder)),
    )
    frames = torch.randn(8, 3, SIZE, SIZE)
    torch.testing.assert_close(tuned(frames), plain(frames))
    for name in ('self_attn.q_proj', 'self_attn.v_proj'):
        layer = tuned.tower.blocks[-1].get_submodule(name)
        layer.up.data.normal_()
        theirs = plain.tower.blocks[-1].get_submodule(name)
        theirs.weight = nn.Parameter(theirs.weight + 3 * layer.up @ layer.down)
    torch.testing.assert_close(tuned(frames), plain(frames))


def test_lora_stores_and_trains_its_changes_alone(runs):
    state = checkpoint(runs['lora'], 2)['state_dict']
    own = {name: weights for name, weights in state.items() if '.tower.' in name}
    assert sorted(name.rpartition('.')[2] for name in own) == ['down'] * 8 + ['up'] * 8
    assert all(weights.any() for weights in own.values())
    first, _, last = (step['costs'] for step in results(runs['lora'])['steps'])
    # Two blocks, each with two square layers and two of WIDTH by 24, at rank 8.
    changes, row = 2 * 8 * (2 * 2 * WIDTH + 2 * (WIDTH + 24)), 2 * WIDTH + 600
    assert (last['added'], last['trained']) == (2 * row, changes + 6 * row)
    assert first['added'] == first['parameters'] == last['parameters'] - 2 * last['added']


@pytest.mark.slow
@pytest.mark.parametrize('method', METHODS)
def test_an_export_answers_as_the_run_does(method, runs, videos, tmp_path):
    export(runs[method], out=tmp_path / 'model')
    video = next(videos.glob('*/*.mp4'))
    ours, theirs = (
        Predictor(one, top=6)(video).scores for one in (tmp_path / 'model', runs[method])
    )
    assert ours == pytest.approx(theirs, abs=0.01)


def test_a_clip_reads_only_the_prompts_whose_keys_are_nearest(encoder):
    pool = PromptPool(1, prompts_in_pool=4, chosen=2, source=str(encoder))
    frames = torch.randn(8, 3, SIZE, SIZE)
    query = VideoTextEncoder(str(encoder))(frames).mean(dim=0)
    pool.keys.data[[1, 3]] = query + 0.1 * torch.randn(2, WIDTH)
    model = nn.ModuleDict(dict(backbone=pool))
    with read_layers(model, ['backbone.matches'], 1) as read:
        features = pool(frames)
    pull = KeyPull(weight=2)(Step(model, read, None, {}, Task(0, ())))['loss']
    cosines = torch.cosine_similarity(pool.keys[[1, 3]], query[None])
    torch.testing.assert_close(pull, 2 * (1 - cosines).sum())
    (features[:, 0].sum() + pull).backward()
    for weights in (pool.pool, pool.keys):
        assert weights.grad.flatten(1).any(dim=1).tolist() == [False, True, False, True]


def test_the_loss_of_a_task_leaves_other_classes_alone():
    loss, samples = TaskCrossEntropy(), [Sample('', label, {}, dict) for label in (0, 2)]
    task = Task(1, ('c',), ('a', 'b'), ('a',))
    loss.begin_task(SimpleNamespace(task=task, train_samples=samples, read_memory=None))
    assert loss(torch.tensor([[1.0, 9, 1]]), torch.tensor([2])) == torch.tensor(2.0).log()


def test_gpm_keeps_the_outputs_for_old_inputs_under_adam_and_decay(monkeypatch):
    layer, part = nn.Linear(6, 3), GradientProjection(threshold=0.99)
    model = nn.ModuleDict(dict(backbone=nn.Sequential(layer)))
    old, new = torch.randn(50, 2) @ torch.randn(2, 6), torch.randn(50, 6)

    def summed(context, samples, layers, statistic):
        return {layers[0]: statistic(samples[:, None, :, None, None])}

    monkeypatch.setattr(gpm, 'sum_over_layers', summed)
    for index in range(2):
        context = SimpleNamespace(model=model, task=Task(index, ()), plain_samples=old)
        part.begin_task(context)
        part.end_task(context)
        assert part.statistics() == dict(protected=pytest.approx(100 * 2 / 6))
    before = layer(old).detach(), layer(new).detach()
    part.attach(optimizer := torch.optim.AdamW(layer.parameters(), lr=0.1, weight_decay=0.5))
    for _ in range(5):
        layer(new).square().sum().backward()
        optimizer.step()
    torch.testing.assert_close(layer(old), before[0], atol=1e-4, rtol=0)
    assert (layer(new) - before[1]).abs().max() > 0.1


def test_a_gpm_run_moves_its_weights_only_outside_the_bases(runs):
    before, after = (checkpoint(runs['gpm'], task) for task in (0, 1))
    bases = before['parts']['extra_parts.projection']
    assert {name.split('.')[5] for name in bases} == {'1', '2'}
    moved = {
        name: change
        for name, weights in before['state_dict'].items()
        if name.startswith('backbone.') and (change := after['state_dict'][name] - weights).any()
    }
    assert moved
    for name, change in moved.items():
        assert (change @ bases[name.removesuffix('.weight')]).abs().max() < 1e-5


@PARTS.register_module()
class CountInputs(Part):
    def end_task(self, context):
        def sums(values):
            return torch.stack([torch.tensor(values[:, :, 0].numel()), values.sum()])

        layers = ['backbone.layer1', 'backbone.layer2:input', 'cls_head']
        type(self).found = sum_over_layers(context, context.plain_samples, layers, sums)


@MODELS.register_module()
class Experts(Recognizer2D, GrowingModule):
    """It cannot answer before it has grown."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.experts = nn.ModuleList()

    def grow(self, task, new_classes):
        self.experts.append(nn.Conv2d(128, 128, 1))

    def extract_feat(self, *arguments, **keywords):
        if keywords.get('stage') == 'head':
            return super().extract_feat(*arguments, **keywords)
        maps, rest = super().extract_feat(*arguments, **keywords)
        return torch.stack([expert(maps) for expert in self.experts]).mean(dim=0), rest


@pytest.fixture(scope='module')
def experts_run(data_root, tmp_path_factory):
    options = {'model.type': 'mmcil.Experts', 'scenario.max_tasks': 2, 'memory': None}
    options |= {'distillers.pod': None, 'extra_parts.count.type': 'mmcil.CountInputs'}
    train_tiny(data_root, (sweep := tmp_path_factory.mktemp('sweep')) / 'experts', options)
    return sweep / 'experts'


def test_a_sum_covers_all_samples_and_a_layers_input_is_the_last_ones_output(experts_run):
    outputs, inputs, logits = CountInputs.found.values()
    assert outputs.equal(inputs)
    assert (outputs[0], logits[0]) == (6 * 8 * 8 * 8, 6)


def test_a_model_grows_before_it_is_tried_and_its_costs_are_counted(experts_run, tmp_path):
    first, second = (step['costs'] for step in results(experts_run)['steps'])
    assert second['added'] == 128 * 129 + 2 * 128
    # An expert on 8 maps of 4 by 4. The figures have four digits.
    expert = 2 * 8 * 16 * 128 * 128 / 1e9
    assert second['gflops'] - first['gflops'] == pytest.approx(expert, rel=0.05)
    assert report(experts_run.parent, out=tmp_path / 'page.html') == report(experts_run)
    assert '<td>16.8</td>' in (tmp_path / 'page.html').read_text()


def test_a_cache_of_activations_takes_nothing_off_the_count(
    runs, deep_encoder, data_root, tmp_path
):
    options = OPTIONS | {'scenario.max_tasks': 1, 'model.backbone.cache_mb': 0}
    cfg = on_encoder('l2p/xclip_utd', deep_encoder, options | {'model.backbone.cache_folder': None})
    (step,) = train(cfg, data_root=data_root, work_dir=tmp_path)['steps']
    assert step['costs'] == results(runs['l2p'])['steps'][0]['costs']
