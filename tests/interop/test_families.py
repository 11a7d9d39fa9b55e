"""Each family of MMAction2's RGB recognizers, under the manual's lines."""

import numpy as np
import pytest
from mmaction.datasets.transforms import ColorJitter

from mmcil.apis import UserError, score, train
from tests.support import stock
from tests.support.runs import checkpoint, slow_unless

# One of each kind of output: 2D and 3D maps, two pathways, tokens, and a neck's.
KINDS = ('TSM', 'I3D', 'SlowFast', 'MViT', 'TPN')


def test_the_manual_has_every_family():
    folders = (stock.MMACTION / 'configs/recognition').iterdir()
    assert {base.split('/')[0] for base in stock.BASES.values()} == {one.name for one in folders}


@pytest.mark.parametrize(
    'model', [slow_unless(name in KINDS, name) for name in stock.BASES if name not in stock.REFUSED]
)
def test_a_family_learns_two_tasks_on_its_own_lists(model, data_root, tmp_path):
    cfg = stock.use_video_lists(stock.incremental_config(tmp_path, model), data_root)
    cfg.class_names = str(data_root / 'classes.txt')
    steps = train(cfg, work_dir=tmp_path / 'run')['steps']
    names = (data_root / 'classes.txt').read_text().split()
    assert [step['classes'] for step in steps] == [names[:2], names[2:4]]
    side = dict(C3D=16, X3D=26).get(model, 32)
    assert steps[-1]['memory_bytes'] == 4 * side * side * 3
    before, after = (checkpoint(tmp_path / 'run', task)['state_dict'] for task in (0, 1))
    first = next(name for name in before if name.startswith('backbone') and 'weight' in name)
    assert not before[first].equal(after[first])
    assert score(tmp_path / 'run')['metrics'] == steps[-1]['metrics']


@pytest.mark.parametrize('model', stock.REFUSED)
def test_a_family_that_cannot_work_is_refused_with_its_reason(model, data_root, tmp_path):
    reason = dict(OmniSource='two heads on two data sets', TIN='not installed.*mmcv')[model]
    cfg = stock.incremental_config(tmp_path, model)
    with pytest.raises(UserError, match=reason):
        train(cfg, data_root=data_root, work_dir=tmp_path / 'run')


def test_a_config_that_can_only_test_is_told_what_it_lacks(data_root, tmp_path):
    cfg = stock.manuals_config(tmp_path, 'VideoMAE')
    with pytest.raises(UserError, match='has no `train_dataloader` and no `optim_wrapper`'):
        train(cfg, data_root=data_root, work_dir=tmp_path / 'run')


def test_the_manuals_channels_are_those_of_the_stock_heads():
    for model, base in stock.BASES.items():
        cfg = stock.load_config(stock.MMACTION / 'configs/recognition' / base)
        assert cfg.model.cls_head.in_channels == stock.CHANNELS[model]


@pytest.mark.parametrize(
    ('factor', 'color'), [(60.5 / 255, [0, 255, 0]), (-60.5 / 255, [0, 0, 255])]
)
def test_color_jitter_turns_red_by_a_third_of_the_circle(factor, color):
    assert ColorJitter.adjust_hue(np.array([[[255.0, 0, 0]]]), factor).tolist() == [[color]]
