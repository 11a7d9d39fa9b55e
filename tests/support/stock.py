"""MMAction2's own configs and lists, shrunk to run in seconds."""

import re
from importlib.util import find_spec
from pathlib import Path

import decord
from PIL import Image

from mmcil.config_files import load_config
from tests.support.manual import python_files
from tests.support.runs import REPOSITORY

MMACTION = Path(find_spec('mmaction').origin).parent / '.mim'
_MANUAL = (REPOSITORY / 'docs/mmaction2.md').read_text()
BASES = dict(re.findall(r'^\| ([\w ]+) \| `(\S+\.py)` \| \d+ \|$', _MANUAL, flags=re.MULTILINE))

_RESNET = dict(depth=18, num_stages=2, out_indices=(1,), dilations=(1, 1))
# For each model, a small backbone and the channels that it gives.
_SMALL = {
    'TSN': (dict(_RESNET, strides=(1, 2)), 128),
    'TSM': (dict(depth=18, pretrained2d=False), 512),
    'I3D': (
        dict(
            _RESNET,
            spatial_strides=(1, 2),
            temporal_strides=(1, 1),
            inflate=(1, 0),
            non_local=(0, 0),
            base_channels=8,
            pretrained2d=False,
        ),
        16,
    ),
    'Video Swin': (
        dict(
            arch=dict(embed_dims=8, depths=[1, 1], num_heads=[1, 2]),
            out_indices=(1,),
            window_size=(2, 4, 4),
            pretrained2d=False,
        ),
        16,
    ),
    'TimeSformer': (dict(img_size=32, embed_dims=16, num_heads=2, num_transformer_layers=1), 16),
}


def incremental_config(folder, model):
    """The manual's lines over the model's stock config, for 2 + 2 classes."""
    code = python_files('mmaction2.md')['incremental.py'].replace(BASES['TSN'], BASES[model])
    (folder / 'incremental.py').write_text(code)
    options = {
        'scenario': dict(base=2, increment=2, max_tasks=2),
        'train_cfg.epochs_per_task': 1,
        'memory': dict(per_class=1, condenser=dict(iters=1)),
    }
    return shrunk(load_config(folder / 'incremental.py', options), model)


def shrunk(cfg, model):
    backbone, channels = _SMALL[model]
    cfg.model.backbone.update(backbone, pretrained=None)
    cfg.model.cls_head.in_channels = channels
    for split in ('train', 'val', 'test'):
        loader = cfg[f'{split}_dataloader']
        loader.update(batch_size=3, num_workers=0, persistent_workers=False)
        for step in loader.dataset.pipeline:
            _shrink_step(step)
    return cfg


def _shrink_step(step):
    for key in step.keys() & {'scale', 'scale_range'}:
        step[key] = tuple(side if side < 0 else side // 7 for side in step[key])
    for key in step.keys() & {'input_size', 'crop_size', 'size'}:
        step[key] //= 7
    if step['type'] == 'SampleFrames' and step['clip_len'] > 1:
        step.update(clip_len=8, frame_interval=2, num_clips=min(step['num_clips'], 2))
    elif step['type'] == 'SampleFrames':
        step['num_clips'] = min(step['num_clips'], 8)


def use_video_lists(cfg, data_root):
    """A data root's lists are in MMAction2's format."""
    for split in ('train', 'val', 'test'):
        cfg[f'{split}_dataloader'].dataset.update(
            ann_file=str(data_root / f'{split}.txt'),
            data_prefix=dict(video=str(data_root / 'videos')),
        )
    return cfg


def write_frame_folders(data_root, folder):
    """The root's videos as lossless frames, with a list for each split."""
    for split in ('train', 'val', 'test'):
        lines = []
        for line in (data_root / f'{split}.txt').read_text().splitlines():
            path, label = line.split()
            (folder / path).mkdir(parents=True)
            reader = decord.VideoReader(str(data_root / 'videos' / path))
            for number, frame in enumerate(reader[:].asnumpy(), start=1):
                Image.fromarray(frame).save(folder / path / f'img_{number:05}.png')
            lines.append(f'{path} {len(reader)} {label}\n')
        (folder / f'{split}.txt').write_text(''.join(lines))


def use_frame_lists(cfg, folder):
    for split in ('train', 'val', 'test'):
        loader = cfg[f'{split}_dataloader']
        _, sampling, _, *rest = loader.dataset.pipeline
        loader.dataset = dict(
            type='RawframeDataset',
            ann_file=str(folder / f'{split}.txt'),
            data_prefix=dict(img=str(folder)),
            filename_tmpl='img_{:05}.png',
            pipeline=[sampling, dict(type='RawFrameDecode'), *rest],
        )
    return cfg
