import pytest

from mmcil.apis import train
from mmcil.config import shipped_names
from tests.support.encoders import on_encoder

NAMES = [name for name in shipped_names() if '/xclip_' in name and 'msrvtt' not in name]


@pytest.mark.first_case_quick
@pytest.mark.parametrize('name', NAMES)
def test_every_config_on_x_clip_runs_two_tasks(name, encoder, data_root, tmp_path):
    cfg = on_encoder(name, encoder, dict(scenario=dict(base=2, increment=2, max_tasks=2)))
    steps = train(cfg, data_root=data_root, work_dir=tmp_path)['steps']
    assert [step['videos'] for step in steps] == [[4], [4, 4]]
