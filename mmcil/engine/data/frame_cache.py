"""Says how much room the frame cache will take, and fills it on all ranks."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mmengine.structures import BaseDataElement
from tqdm import tqdm

from mmcil.datasets.video.frame_cache import FrameCache
from mmcil.engine.data.loaders import Loaders
from mmcil.errors import UserError
from mmcil.runtime.console import announce
from mmcil.structures import Sample

_TRIALS = 16


def require_room(cache: FrameCache, samples: Sequence[Sample]) -> None:
    """Cache a few of the missing videos, and scale their growth to all by the videos' bytes."""
    by_video = {sample.info['filename']: sample for sample in samples}
    missing = cache.missing(list(by_video))
    if not missing:
        return
    tried = missing[:: -(-len(missing) // _TRIALS)]
    written = sum(_caching(cache, by_video[video]).load()['inputs'] for video in tried)
    needed = written * sum(map(os.path.getsize, missing)) // sum(map(os.path.getsize, tried))
    free = shutil.disk_usage(cache.folder).free + written
    estimate = (
        f'The frame cache will take about {tqdm.format_sizeof(needed, "B")} for '
        f'{len(missing):,} video(s), in {cache.folder}, '
        f'where {tqdm.format_sizeof(free, "B")} is free.'
    )
    if needed > free:
        raise UserError(
            f'{estimate} Choose another `frame_cache.folder`, lower `frame_cache.quality` or '
            '`frame_cache.short_side`, or set `frame_cache=None`.'
        )
    announce(estimate)


def fill(cache: FrameCache, samples: Sequence[Sample], loaders: Loaders) -> None:
    """The loader's workers do the work."""
    jobs = [_caching(cache, sample) for sample in samples]
    loaders.map_batches(lambda batch: batch['inputs'], jobs, 'caching', batch_size=1)


def _caching(cache: FrameCache, sample: Sample) -> Sample:
    """Loading it caches the video, and gives the file's size."""
    return replace(sample, pipeline=partial(_cache_video, cache))


def _cache_video(cache: FrameCache, info: dict[str, Any]) -> dict[str, Any]:
    size = cache.open(info['filename']).path.stat().st_size
    return dict(inputs=size, data_samples=BaseDataElement())
