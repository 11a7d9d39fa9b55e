"""Spreads many files over the ranks, and their decoding over a loader's workers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from mmengine.structures import BaseDataElement

from mmcil.engine.data.loaders import Loaders
from mmcil.errors import UserError, config_key
from mmcil.structures import Batch, Sample

T = TypeVar('T')


def map_files(
    load: Callable[[str], Any], answer: Callable[[Any], T], files: Sequence[str], loader: Any
) -> list[T | UserError]:
    """One at a time, so that a result depends on no other video, and a bad one spoils no other."""

    def attempt(batch: Batch) -> list[T | UserError]:
        loaded = batch['data_samples'][0].loaded
        try:
            return [loaded if isinstance(loaded, UserError) else answer(loaded)]
        except UserError as error:
            return [error]

    with config_key('test_dataloader'):
        loaders = Loaders(loader)
    samples = [Sample(file, 0, dict(file=file), partial(_load, load)) for file in files]
    return loaders.map_batches(attempt, samples, 'predicting', batch_size=1)


def _load(load: Callable[[str], Any], info: Mapping[str, Any]) -> dict[str, Any]:
    def pack(own: Mapping[str, Any]) -> dict[str, Any]:
        return dict(inputs=0, data_samples=BaseDataElement(loaded=load(own['filename'])))

    try:
        # A sample names the file on which a decoder crashes or hangs.
        return Sample(info['file'], 0, dict(filename=info['file']), pack).load()
    except UserError as error:
        return dict(inputs=0, data_samples=BaseDataElement(loaded=error))
