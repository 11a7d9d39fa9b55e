import pytest

from mmcil.apis import train
from mmcil.config import shipped_names
from tests.support.encoders import on_encoder
from tests.support.runs import slow_unless

NAMES = [name for name in shipped_names() if '/xclip_' in name and 'msrvtt' not in name]
ONE_A_METHOD = {name.split('/')[0]: name for name in NAMES}.values()


@pytest.mark.parametrize('name', [slow_unless(name in ONE_A_METHOD, name) for name in NAMES])
def test_every_config_on_x_clip_runs_two_tasks(name, encoder, data_root, tmp_path):
    cfg = on_encoder(name, encoder, dict(scenario=dict(base=2, increment=2, max_tasks=2)))
    steps = train(cfg, data_root=data_root, work_dir=tmp_path)['steps']
    assert [step['videos'] for step in steps] == [[4], [4, 4]]
