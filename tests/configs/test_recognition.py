import re

import pytest
import torch

from mmcil.apis import score, train
from mmcil.config import load_config, shipped_names
from mmcil.engine.method import Method
from mmcil.engine.objective import Objective
from mmcil.registry import MODELS, SCENARIOS
from tests.support.plugins import Stopped
from tests.support.runs import (
    REPOSITORY,
    assert_same_run,
    checkpoint,
    files,
    hook,
    slow_unless,
    train_tiny,
    typed_options,
)

# Those on X-CLIP, and the captioners, have tests of their own.
RECOGNITION = [
    name for name in shipped_names() if not re.search('sgn_|xclip_|starter/.*ions$', name)
]
# One of each kind of backbone and memory. The methods' losses are trained by a test further down.
KINDS = ['framemaker/r3d_r50_hmdb51', 'framemaker/tsm_r18_utd', 'framemaker/tsm_r34_ucf101']
KINDS += ['framemaker/vit_b16_hmdb51', 'starter/dinov2']
ADDED_LOSSES = dict(
    finetune=[],
    joint=[],
    replay=[],
    lwf_mc=['outputs.loss'],
    lwm=['attention.loss', 'outputs.loss'],
    icarl=['outputs.loss'],
    ucir=['features.loss', 'ranking.loss'],
    podnet=['pod.loss_flat', 'pod.loss_spatial'],
    tcd=['maps.loss_flat', 'maps.loss_map', 'orthogonality.loss'],
    framemaker=['pod.loss_flat', 'pod.loss_spatial'],
)
# Classes in the data, and in the base task.
DATA = dict(ucf101=(101, 51), hmdb51=(51, 26), sthv2=(174, 84))
# The rows of FrameMaker's Tables 1 and 2, by data set.
PUBLISHED = dict.fromkeys(('ucf101', 'hmdb51'), sorted(ADDED_LOSSES.keys() - {'joint', 'replay'}))
PUBLISHED['sthv2'] = ['ucir', 'podnet', 'tcd', 'framemaker']
# These differ from their namesakes on UCF101 in the protocol alone, as a test below shows.
MOVED = {f'{method}/tsm_r50_{data}' for data in DATA for method in PUBLISHED[data]}
MOVED -= {name for name in MOVED if name.startswith('framemaker/')}


def documented(page, pattern):
    rows = re.findall(pattern, (REPOSITORY / 'docs' / page).read_text(), re.MULTILINE)
    assert rows
    return rows


ABLATIONS = documented('framemaker.md', r'^\| .* \| .* \| `(memory\..*)` \|$')
PROTOCOLS = documented('framemaker.md', r'^\| `(\w+)` \|.* \| `METHOD/(\w+)` \|(?: `(.*)`)? \|$')


def shrunk(name, overrides='', size=32):
    """The config on fewer pixels, classes and steps, and with a small model of its kind."""
    cfg = load_config(name, typed_options(overrides))
    options = {
        'model.backbone.pretrained': None,
        'scenario': dict(base=2, increment=2, max_tasks=2, tasks=None),
        'train_cfg': dict(
            epochs_per_task=min(cfg.train_cfg.epochs_per_task, 1), base_task=dict(epochs=1)
        ),
        'train_dataloader': dict(num_workers=0, batch_size=4),
        'test_dataloader.num_workers': 0,
    }
    if 'depth' in cfg.model.backbone:
        half = dict(depth=18, num_stages=2, dilations=(1, 1), out_indices=(1,), frozen_stages=1)
        if 'ResNet3D' in cfg.model.backbone.type:
            half |= dict(spatial_strides=(1, 2), temporal_strides=(1, 1), inflate=(0, 1))
        else:
            half |= dict(strides=(1, 2))
        options |= {'model.backbone': half, 'model.cls_head.in_channels': 128}
        for key in cfg.get('distillers', {}).keys() & {'pod', 'maps', 'orthogonality'}:
            options[f'distillers.{key}.stages'] = ['backbone.layer1', 'backbone.layer2']
        if 'channels' in cfg.model:
            options['model.channels'] = dict(_delete_=True, layer2=128)
        if 'fixed' in cfg.get('selectors', {}):
            options['selectors.fixed.layers'] = ['backbone.conv1']
    else:
        size -= size % (14 if 'patch14' in cfg.model.backbone.model else 16)
        # DINOv2's layers start at a scale of 1e-5, which would give all videos one feature.
        options['model.backbone'] = dict(img_size=size, embed_dim=24, init_values=1.0)
        options['model.cls_head.in_channels'] = 48 if cfg.model.backbone.get('trend') else 24
    if 'total_frames' in cfg.get('memory', ()):
        options['memory.per_class'] = 1
    if 'per_class' in cfg.get('memory', ()):
        options['memory.per_class'] = 2 if name.startswith('bic/') else 1
        if cfg.memory.get('condenser'):
            options['memory.condenser.iters'] = 1
    pipelines = [cfg[f'{split}_dataloader'].dataset.pipeline for split in ('train', 'val', 'test')]
    for pipeline in (*pipelines, cfg.get('memory', {}).get('augment', ())):
        for transform in pipeline:
            transform.update({key: size for key in ('input_size', 'crop_size') if key in transform})
            if transform.type == 'Resize':
                transform.scale = (-1, size + 4) if transform.scale[0] < 0 else (size, size)
    return load_config(cfg, options)


@pytest.mark.parametrize(
    'name', [slow_unless(name in KINDS, name) for name in RECOGNITION if name not in MOVED]
)
def test_every_config_runs_two_tasks(name, data_root, tmp_path):
    cfg = shrunk(name)
    steps = train(cfg, data_root=data_root, work_dir=tmp_path)['steps']
    sizes, memory = [step['memory_bytes'] for step in steps], cfg.get('memory', {})
    if 'shrinkage' in memory:
        assert sizes == [4 * (n * 49 + 48 * 49 // 2) for n in (2, 4)]
    elif memory.get('codec', {}).get('type') == 'mmcil.ScaledCodec':
        assert sizes == [n * (4 + 8 * 19 * 19) for n in (2, 4)]
    elif 'codec' in memory:
        assert 0 < sizes[0] < sizes[1] < 8 * 3072 * 2
    else:
        clip = cfg.model.backbone.get('num_segments', 8)
        frames = 0 if not memory else 1 if memory.get('condenser') else clip
        assert sizes == [n * frames * 3072 for n in (2, 4)]
    assert score(tmp_path)['metrics'] == steps[-1]['metrics']


@pytest.mark.parametrize(
    'name', [name for name in RECOGNITION if name.startswith(('podnet/', 'tcd/'))]
)
def test_podnet_and_tcd_are_set_as_their_authors_ran_them(name):
    cfg = load_config(name)
    assert MODELS.build(cfg.model.cls_head.loss_cls).margin == 0
    assert cfg.model.backbone.last_relu is False
    assert cfg.selectors.old_rows.type == 'mmcil.FixedOldRows'
    if name.startswith('podnet/'):
        pod = cfg.distillers.pod
        assert (pod.spatial_weight, pod.get('flat_weight', 1)) == (3, 1)
    else:
        assert cfg.model.cls_head.average_frames == 'logits'
        assert cfg.optim_wrapper.paramwise_cfg.custom_keys.cls_head.lr_mult == 5


@pytest.mark.parametrize('name', RECOGNITION)
def test_every_config_builds_at_its_full_size(name):
    cfg = load_config(name)
    with torch.device('meta'):
        model = MODELS.build(cfg.model)
        maps = model.backbone(torch.empty(8, 3, 224, 224))
    assert maps.shape[:2] == (8, cfg.model.cls_head.in_channels)
    assert set(Method(cfg, model).parts) >= {
        f'distillers.{key}' for key in cfg.get('distillers', ())
    }


@pytest.mark.first_case_quick
@pytest.mark.parametrize('method', ADDED_LOSSES)
def test_every_loss_of_a_method_changes_the_backbones_gradient(
    method, data_root, tmp_path, monkeypatch
):
    real, pushing = Objective.losses, set()

    def watched(objective, model, batch):
        losses = real(objective, model, batch)
        weight = next(model.backbone.layer2.parameters())
        for name, loss in losses.items():
            if 'loss' in name and torch.autograd.grad(loss, weight, retain_graph=True)[0].any():
                pushing.add(name)
        return losses

    monkeypatch.setattr(Objective, 'losses', watched)
    cfg = shrunk(f'{method}/tsm_r18_jhmdb')
    # The student equals its teacher in the first batch, which may hold all the exemplars.
    train(cfg, data_root=data_root, work_dir=tmp_path, cfg_options={'train_cfg.epochs_per_task': 2})
    assert pushing == {'loss_cls', *ADDED_LOSSES[method]}


@pytest.mark.parametrize(
    'method', [slow_unless(one == 'tcd', one) for one in ('lwm', 'ucir', 'podnet', 'tcd')]
)
def test_a_method_resumes_bit_for_bit_within_a_later_task(method, data_root, tmp_path):
    cfg = load_config(shrunk(f'{method}/tsm_r18_jhmdb'), {'train_cfg.epochs_per_task': 2})
    train(cfg, data_root=data_root, work_dir=tmp_path / 'whole')
    flags = dict(data_root=data_root, work_dir=tmp_path / 'broken')
    with pytest.raises(Stopped):
        train(cfg, cfg_options=hook('StopAtIteration', iteration=5), **flags)
    train(cfg, resume=True, **flags)
    assert_same_run(tmp_path / 'broken', tmp_path / 'whole')


def test_ucir_moves_new_rows_and_no_old_one(data_root, tmp_path):
    train(shrunk('ucir/tsm_r18_jhmdb'), data_root=data_root, work_dir=tmp_path)
    before, after = (checkpoint(tmp_path, task)['state_dict'] for task in (0, 1))
    assert after['cls_head.fc_cls.weight'][:2].equal(before['cls_head.fc_cls.weight'])
    protected = checkpoint(tmp_path, 1)['steps'][1]['statistics']['selectors.old_rows']['protected']
    assert 0 < protected < 1


@pytest.mark.parametrize('balances', [False, True])
def test_tcds_old_rows_move_in_balancing_alone(balances, data_root, tmp_path):
    options = {} if balances else {'memory.balance': None}
    train(shrunk('tcd/tsm_r18_jhmdb'), data_root=data_root, work_dir=tmp_path, cfg_options=options)
    before, after = (
        checkpoint(tmp_path, task)['state_dict']['cls_head.fc_cls.weight'] for task in (0, 1)
    )
    assert after[:2].equal(before) != balances


@pytest.mark.slow
def test_every_ablation_runs_two_tasks_and_stores_something_of_its_own(
    data_root, finished_run, tmp_path
):
    options = {'scenario.max_tasks': 2, 'train_cfg.epochs_per_task': 1, 'memory.balance': None}
    options['memory.condenser'] = dict(iters=3)
    stored = {}
    for number, overrides in enumerate(['', *ABLATIONS]):
        folder = tmp_path / str(number)
        train_tiny(data_root, folder, options | typed_options(overrides), base_from=finished_run)
        memory = files(folder / 'memory')
        assert len(memory) == 2
        assert stored.setdefault(tuple(sorted(memory.items())), overrides) == overrides


@pytest.mark.parametrize(('protocol', 'name', 'override'), PROTOCOLS)
def test_every_published_cell_runs_by_a_name_and_an_override(protocol, name, override):
    data, size, count = re.fullmatch(r'(\w+)_(\d+)x(\d+)', protocol).groups()
    classes, base = DATA[data]
    shared = load_config(REPOSITORY / f'configs/_base_/protocols/{protocol}.py')
    assert shared.data_root == f'data/{data}'
    assert shared.train_dataloader.batch_size * 8 == shared.auto_scale_lr.base_batch_size
    steps = [step.type for step in shared.train_dataloader.dataset.pipeline]
    assert ('Flip' in steps) == (data != 'sthv2')
    for method in PUBLISHED[data]:
        cfg = load_config(f'{method}/{name}', typed_options(override))
        tasks = SCENARIOS.build(cfg.scenario).resolve(list(map(str, range(classes))))
        assert list(map(len, tasks)) == [base, *[int(size)] * int(count)]
        assert cfg.model.backbone.items() >= shared.model.backbone.items()
        assert (cfg.train_cfg, cfg.train_dataloader) == (shared.train_cfg, shared.train_dataloader)

        namesake = load_config(f'{method}/tsm_r34_ucf101')
        namesake.model.cls_head.in_channels = shared.model.cls_head.in_channels
        if data == 'sthv2':
            namesake.memory.per_class *= 4
        assert cfg.model.cls_head == namesake.model.cls_head
        for part in ('memory', 'selectors', 'distillers'):
            assert cfg.get(part) == namesake.get(part)


@pytest.mark.slow
@pytest.mark.parametrize('overrides', documented('framemaker.md', r'^\| TCD.* \| `(.*=.*)` \|$'))
def test_tcds_documented_settings_run(overrides, data_root, tmp_path):
    cfg = shrunk('tcd/tsm_r34_ucf101', overrides)
    assert len(train(cfg, data_root=data_root, work_dir=tmp_path)['steps']) == 2


def test_framemakers_config_has_the_papers_settings():
    cfg = load_config('framemaker/tsm_r34_ucf101')
    assert (cfg.model.backbone.depth, cfg.model.cls_head.dropout_ratio) == (34, 0.8)
    assert (cfg.scenario.base, cfg.scenario.increment, cfg.memory.per_class) == (51, 5, 40)
    assert cfg.auto_scale_lr.base_batch_size == 256
    assert cfg.optim_wrapper.optimizer.lr == 0.001
    condenser = cfg.memory.condenser
    assert (condenser.iters, condenser.weight_lr, condenser.prompt_lr) == (8000, 0.01, 0.001)


@pytest.mark.parametrize(
    'name', [name for name in RECOGNITION if re.search('(?<!tsn)_(r50|r34|b16)_(?!act)', name)]
)
def test_no_paper_config_has_a_base_rate_above_the_one_that_was_checked(name):
    checked = load_config('finetune/r34_ucf101_stills')
    cfg = load_config(name)
    assert cfg.train_cfg.base_task.lr <= checked.train_cfg.base_task.lr == 0.004
    assert cfg.train_cfg.base_task.warmup_iters == 50 * cfg.optim_wrapper.get(
        'accumulative_counts', 1
    )


@pytest.mark.slow
def test_vclimbs_documented_settings_run(data_root, tmp_path):
    rows = documented('framemaker.md', r'^\| .*frames.* \| `(.*frames=.*)` \|$')
    cfg = shrunk('icarl/tsn_r34_vclimb_ucf101', ' '.join(rows))
    assert (cfg.memory.source_frames, cfg.distillers.tc.frames) == (4, 8)
    assert len(train(cfg, data_root=data_root, work_dir=tmp_path)['steps']) == 2
