import pytest

from mmcil.apis import train
from mmcil.config_files import load_config, shipped_names


@pytest.mark.parametrize('name', shipped_names())
def test_every_shipped_config_runs_two_tasks(name, data_root, tmp_path):
    options = {
        'model.backbone.pretrained': None,
        'scenario': dict(base=1, increment=1, max_tasks=2),
        'train_cfg': dict(epochs_per_task=1, base_task=dict(epochs=0)),
        'train_dataloader.num_workers': 0,
        'test_dataloader.num_workers': 0,
    }
    cfg = load_config(name)
    if 'memory' in cfg:
        options['memory'] = dict(per_class=1, condenser=dict(iters=1))
    # The same transforms, on fewer pixels.
    for split in ('train', 'val', 'test'):
        for transform in cfg[f'{split}_dataloader'].dataset.pipeline:
            transform.update({key: 32 for key in ('input_size', 'crop_size') if key in transform})
            if transform.type == 'Resize':
                transform.scale = (-1, 36) if transform.scale[0] < 0 else (32, 32)
    steps = train(cfg, data_root=data_root, work_dir=tmp_path, cfg_options=options)['steps']
    assert [step['memory_bytes'] for step in steps] == ([3072, 6144] if 'memory' in cfg else [0, 0])


def test_the_paper_config_has_the_papers_settings():
    cfg = load_config('framemaker/tsm_r34_ucf101')
    assert (cfg.model.backbone.depth, cfg.model.cls_head.dropout_ratio) == (34, 0.8)
    assert (cfg.scenario.base, cfg.scenario.increment, cfg.memory.per_class) == (51, 5, 40)
    assert cfg.train_dataloader.batch_size * 8 == cfg.auto_scale_lr.base_batch_size == 256
    assert (cfg.train_cfg.base_task.lr, cfg.optim_wrapper.optimizer.lr) == (0.04, 0.001)
    condenser = cfg.memory.condenser
    assert (condenser.iters, condenser.weight_lr, condenser.prompt_lr) == (8000, 0.01, 0.001)
