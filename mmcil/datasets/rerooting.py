"""Points a config that was written for other data at a data root, or at plain video files."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import Config

from mmcil.datasets.stock_lists import is_stock
from mmcil.errors import UserError, config_key


def move_to_root(cfg: Config, data_root: str) -> None:
    """MMAction2's data sets name their own lists, so they give way to the root's."""
    cfg.data_root = data_root
    for split in ('train', 'val', 'test'):
        with config_key(key := f'{split}_dataloader'):
            if cfg.get(key) and is_stock(dataset := cfg[key].dataset):
                cfg[key].dataset = dict(
                    type='mmcil.VideoList',
                    ann_file=f'{split}.txt',
                    pipeline=video_pipeline(dataset),
                )


def video_pipeline(dataset: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    """The data set's pipeline. One that reads folders of frames decodes the video instead."""
    if (modality := dataset.get('modality', 'RGB')) != 'RGB':
        raise UserError(f'This model takes {modality}, which cannot be read from a video file.')
    steps = dataset['pipeline']
    if not any(map(_reads_frames, steps)):
        return steps
    decode = dict(type='mmcil.OrderedDecode')
    return [dict(type='DecordInit'), *(decode if _reads_frames(one) else one for one in steps)]


def _reads_frames(step: Mapping[str, Any]) -> bool:
    return str(step['type']).endswith('RawFrameDecode')
