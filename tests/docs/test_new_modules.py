import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from mmcil.apis import UserError, extend, predict
from tests.support.manual import blocks, python_files
from tests.support.runs import REPOSITORY, checkpoint, results

FILES = python_files('new_modules.md')


@pytest.fixture(scope='module')
def guide_run(data_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp('guide')
    for name, code in FILES.items():
        (folder / name).write_text(code)
    (folder / 'demo').mkdir()
    (folder / 'demo/data').symlink_to(data_root)
    (commands,) = blocks('new_modules.md', 'bash')
    path = f'{Path(sys.executable).parent}{os.pathsep}{os.environ["PATH"]}'
    environment = dict(os.environ, PATH=path, PYTHONPATH=str(REPOSITORY), OMP_NUM_THREADS='1')
    subprocess.run(['bash', '-ec', commands], cwd=folder, env=environment, check=True)
    return folder / 'runs/mine'


@pytest.mark.parametrize('part', ['distiller', 'condenser', 'selector'])
def test_each_part_is_under_30_lines(part):
    assert len(FILES[f'my_{part}.py'].splitlines()) < 30


def test_the_distiller_adds_its_loss(guide_run):
    (log,) = guide_run.glob('*/vis_data/scalars.json')
    logged = map(json.loads, log.read_text().splitlines())
    assert max(line.get('motion.loss', 0) for line in logged) > 0


def test_the_condenser_stores_one_frame_a_video(guide_run):
    assert results(guide_run)['steps'][-1]['memory_bytes'] == 6 * 3 * 32 * 32 * 3


def test_the_selector_holds_the_largest_weights(guide_run):
    before, after = (
        checkpoint(guide_run, task)['state_dict']['backbone.layer2.1.conv2.conv.weight']
        for task in (0, 1)
    )
    is_large = before.abs() >= before.abs().quantile(0.7)
    assert (after == before)[is_large].all()
    assert (after != before)[~is_large].float().mean() > 0.9


def test_predicting_needs_none_of_them_and_extending_needs_trust(guide_run, data_root, tmp_path):
    assert len(predict(guide_run, next((data_root / 'videos').iterdir()))) == 6
    with pytest.raises(UserError, match=r'is not registered.* If you trust its author'):
        extend(guide_run, data_root=data_root, work_dir=tmp_path)
