"""Stores a tiny run of each kind, as this version writes it: ``python -m tests.releases.store``.

Once a version is released, its folder never changes.
"""

import json
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from mmcil import __version__
from mmcil.apis import extract, predict, train
from mmcil.config_files import load_config
from mmcil.datasets.preparation.generated import (
    CLASSES,
    LOOKS,
    generate_captioned_videos,
    generate_videos,
)
from mmcil.datasets.preparation.prepare import prepare
from mmcil.engine.epoch_loop import EpochLoop

# Runs record where their data was.
SCRATCH = Path('/tmp/mmcil_release')
SHORT = {
    'scenario': dict(base=2, increment=1, max_tasks=1, order_seed=None),
    'train_cfg': dict(epochs_per_task=1, base_task=dict(epochs=2)),
    'train_dataloader.batch_size': 2,
}
VIT = dict(type='mmcil.TimmFrames', model='vit_tiny_patch16_224', pretrained=None, img_size=32)
VIT |= dict(_delete_=True, embed_dim=12, depth=1)
RUNS = dict(
    framemaker={
        'model.backbone': dict(num_stages=1, strides=(1,), dilations=(1,), out_indices=(0,)),
        'model.cls_head.in_channels': 64,
        'distillers.pod.stages': ['backbone.layer1'],
        'memory': dict(codec=dict(type='mmcil.JPEGCodec'), condenser=dict(iters=2), previews=1),
    },
    replay={
        'model': dict(backbone=VIT, cls_head=dict(in_channels=12)),
        'memory': dict(per_class=1, condenser=None),
        'distillers': None,
        'scenario.max_tasks': 2,
    },
    frozen={
        'model.backbone': dict(VIT, trend=3),
        'model.cls_head': dict(type='mmcil.LinearHead', in_channels=24),
        'memory': dict(_delete_=True, type='mmcil.ClassStatistics'),
        'distillers': None,
        'train_cfg.epochs_per_task': 0,
    },
)
CAPTIONER = {
    'model': dict(feature_dims=[96], embed_dim=8, hidden_dim=16, glossary=dict(min_count=1)),
    'extractors.looks': dict(model='test_resnet', pretrained=None, size=32, rows=4),
    'train_cfg.base_task': dict(epochs=40, lr=0.02),
}


def own_videos(root):
    """In place of a link."""
    target = (root / 'videos').resolve()
    (root / 'videos').unlink()
    target.rename(root / 'videos')


def terminated_in_task_1(loop, *arguments, run_iter=EpochLoop.run_iter):
    if loop.recorder.steps:
        signal.raise_signal(signal.SIGTERM)
    run_iter(loop, *arguments)


def store_recognizers(folder):
    generate_videos(SCRATCH / 'videos', per_class=3, classes=CLASSES[:3])
    prepare('folder', SCRATCH / 'videos', root := folder / 'labelled')
    own_videos(root)
    for name, options in RUNS.items():
        cfg = load_config(load_config('framemaker/tsm_tiny_demo', SHORT), options)
        with patch.object(EpochLoop, 'run_iter', terminated_in_task_1), suppress(SystemExit):
            train(cfg, data_root=root, work_dir=(run := folder / 'runs' / name))
        scores = [one.scores for one in predict(run, root / 'videos')]
        (run / 'expected_scores.json').write_text(json.dumps(scores))
    (folder / 'runs/framemaker/last_epoch.pth').unlink()


def store_captioner(folder):
    generate_captioned_videos(SCRATCH, {look: [look] for look in LOOKS[:3]}, 3, captions_each=2)
    root, annotations = folder / 'captioned', [SCRATCH / 'annotations']
    prepare('msrvtt', SCRATCH / 'videos', root, annotations, val_fraction=0, test_fraction=0.34)
    own_videos(root)
    cfg = load_config(load_config('mcf_vc/sgn_tiny_demo', SHORT), CAPTIONER)
    extract(root, cfg)
    train(cfg, data_root=root, work_dir=folder / 'runs/mcf_vc')


if __name__ == '__main__':
    SCRATCH.mkdir()
    try:
        store_recognizers(folder := SCRATCH / __version__)
        store_captioner(folder)
        logs = shutil.ignore_patterns('[0-9]' * 8 + '_*', '.lock', 'report.html')
        shutil.copytree(folder, Path(__file__).parent / __version__, ignore=logs)
    finally:
        shutil.rmtree(SCRATCH)
