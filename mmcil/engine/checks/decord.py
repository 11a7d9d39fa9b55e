"""Names the videos that a pipeline on decord would misread, before any is learned or scored."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mmengine.structures import BaseDataElement

from mmcil.datasets.transforms.ordered_decode import decord_seeks, uses_decord
from mmcil.datasets.video.decord_limits import ADVICE, decord_fault
from mmcil.engine.data.loaders import Loaders
from mmcil.errors import UserError, some
from mmcil.structures import Batch, Sample

_BATCH_SIZE = 64


def require_decord_can_read(samples: Sequence[Sample], loaders: Loaders) -> None:
    """Each file is opened once, on whichever rank and worker it falls to."""
    jobs: dict[str, Sample] = {}
    for sample in samples:
        steps, path = getattr(sample.pipeline, 'transforms', ()), sample.info.get('filename', '')
        if uses_decord(steps) and ((seeks := decord_seeks(steps, path)) or path not in jobs):
            jobs[path] = replace(sample, pipeline=partial(_examine, seeks))
    if not jobs:
        return
    faults = loaders.map_batches(_faults, list(jobs.values()), 'checking', _BATCH_SIZE)
    if named := [f'{path} ({fault})' for path, fault in zip(jobs, faults, strict=True) if fault]:
        raise UserError(
            f'The pipeline reads with decord, which would misread {len(named):,} video(s): '
            f'{some(named)}. {ADVICE}'
        )


def _examine(seeks: bool, info: dict[str, Any]) -> dict[str, Any]:
    path = info['filename']
    # With another `io_backend`, there may be no file to look at.
    fault = decord_fault(path, seeks) if os.path.isfile(path) else None
    return dict(inputs=0, data_samples=BaseDataElement(fault=fault))


def _faults(batch: Batch) -> list[str | None]:
    return [one.fault for one in batch['data_samples']]
