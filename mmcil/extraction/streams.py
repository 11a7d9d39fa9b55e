"""Writes one stream of a data root, and continues one that was stopped."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import Compose
from mmengine.device import get_device

from mmcil.datasets.caption_file import read_captions
from mmcil.datasets.feature_store import FeatureStore
from mmcil.datasets.text_files import read_json
from mmcil.errors import UserError, config_key, some
from mmcil.extraction.base import Extractor
from mmcil.registry import EXTRACTORS
from mmcil.runtime.atomic import write_json
from mmcil.runtime.precision import Precision
from mmcil.runtime.ranks import on_main_rank
from mmcil.runtime.seeding import reseed
from mmcil.structures import Batch, Sample
from mmcil.structures.lifecycle import MapBatches

FORMAT_VERSION = 1
# Says what made a folder of features. One without it is the user's own.
_RECORD = 'stream.json'
_VIDEO = dict(modality='RGB', start_index=0)


def extract_stream(
    root: Path, name: str, config: Mapping[str, Any], map_batches: MapBatches, precision: Precision
) -> int:
    """Write the features that ``features/NAME`` lacks. Returns for how many videos."""
    store = FeatureStore.find(root, name)
    record = json.loads(json.dumps(dict(format_version=FORMAT_VERSION, extractor=config)))
    # On one rank: another might list the folder while the first already writes to it.
    ids = on_main_rank(lambda: _unfinished(root, store, record))
    if not ids:
        return 0
    # Random weights must be the same on all ranks, and after a stop.
    reseed('extractor', name)
    with config_key(f'extractors.{name}'):
        extractor = EXTRACTORS.build(config)
        if not isinstance(extractor, Extractor):
            raise TypeError(f'{type(extractor).__name__} must inherit Extractor.')
    extractor.to(get_device()).eval()
    pipeline = Compose(extractor.pipeline)
    samples = [
        Sample(path, 0, dict(filename=str(root / 'videos' / path), **_VIDEO), pipeline)
        for path in ids
    ]

    @torch.inference_mode()
    def describe(clips: torch.Tensor, path: str) -> torch.Tensor:
        try:
            with precision.autocast():
                rows = extractor(clips).float().cpu()
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(f'`extractors.{name}` fails on {path}: {error}') from error
        if not rows.isfinite().all():
            raise UserError(f'The features of {path} are not finite. Try without --amp.')
        return rows

    def write(batch: Batch) -> list[None]:
        for clips, data_sample in zip(batch['inputs'], batch['data_samples'], strict=True):
            store.write(ids[data_sample.key], describe(clips, data_sample.key).numpy())
        return [None] * len(batch['inputs'])

    on_main_rank(lambda: write_json(store.path / _RECORD, record))
    return len(map_batches(write, samples, name, batch_size=1))


def _unfinished(root: Path, store: FeatureStore, record: dict[str, Any]) -> dict[str, str]:
    """The ids that have no features yet, by their videos' paths."""
    stored = store.ids()
    ids = {path: clip.id for path, clip in read_captions(root).items() if clip.id not in stored}
    if stored and (store.path / _RECORD).exists():
        if read_json(store.path / _RECORD) != record:
            raise UserError(
                f'{store.path} was extracted with other settings, which its {_RECORD} gives. '
                'Give the stream another name in the config, or remove that folder.'
            )
    elif ids and (stored or store.path.is_file()):
        raise UserError(
            f'{store.path} holds features from elsewhere, and lacks {some(ids.values())}. '
            'Complete it, or move it away to have all extracted.'
        )
    if missing := [path for path in ids if not os.path.isfile(root / 'videos' / path)]:
        raise UserError(
            f'{len(missing):,} video(s) are missing from {root / "videos"}: {some(missing)}. '
            'Put them back, or prepare the root with --videos.'
        )
    return ids
