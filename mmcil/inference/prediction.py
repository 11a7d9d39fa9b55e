"""A trained model on video files that have no label."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement

from mmcil.datasets.locations import video_pipeline
from mmcil.datasets.video.reader_choice import with_reader
from mmcil.datasets.video_list import video_info
from mmcil.engine.data.loaders import Loaders
from mmcil.errors import UserError, config_key, some
from mmcil.extraction.stream import Stream
from mmcil.runtime.precision import Precision
from mmcil.structures import Batch, Sample

T = TypeVar('T')


@dataclass(frozen=True)
class Prediction:
    """What a model makes of one video.

    Attributes:
        video: Its path.
        label: A recognizer's best class, by name.
        scores: Its best classes, the best first: probabilities by the head, or cosines by NME.
        caption: A captioner's sentence.
    """

    video: str
    label: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    caption: str | None = None


def classify_videos(
    model: BaseModel, cfg: Config, files: Sequence[str], classes: Sequence[str], by: str, top: int
) -> list[Prediction | UserError]:
    if by == 'nme' and not model.cls_head.nme.is_fitted:
        raise UserError('This run has no memory, and so no class means. Predict by its head.')

    def classify(batch: Batch) -> Prediction:
        (result,) = model.test_step(batch)
        scores = result.nme_score if by == 'nme' else result.pred_score
        # Stable, so that a tie goes to the class that scoring would pick.
        best = scores.argsort(descending=True, stable=True)[:top].tolist()
        named = {classes[label]: scores[label].item() for label in best}
        return Prediction(result.key, label=classes[best[0]], scores=named)

    with config_key('test_dataloader'):
        pipeline = Compose(with_reader(video_pipeline(cfg.test_dataloader.dataset), 'pyav'))
    return _each_video(classify, files, pipeline, cfg, 'predicting')


def caption_videos(
    model: BaseModel, cfg: Config, files: Sequence[str]
) -> list[Prediction | UserError]:
    with config_key('test_dataloader'):
        dataset = cfg.test_dataloader.dataset
        pipeline = Compose(dataset.pipeline)
    if foreign := [name for name in dataset.features if not cfg.extractors.get(name)]:
        raise UserError(
            f'The run was trained on features that `mmcil extract` did not make ({some(foreign)}), '
            'so it cannot make them of a new video. Put yours in a data root, and use `mmcil test`.'
        )
    streams = []
    for name in dataset.features:
        stream = Stream(name, cfg.extractors[name], Precision())
        describe = partial(_describe, stream)
        streams.append(_each_video(describe, files, stream.pipeline, cfg, name))

    @torch.no_grad()
    def caption(file: str, features: Sequence[Any]) -> Prediction | UserError:
        if errors := [one for one in features if isinstance(one, UserError)]:
            return errors[0]
        packed = pipeline(dict(id=file, stores=list(map(_HeldRows, features)), captions=[]))
        (result,) = model.test_step(pseudo_collate([packed]))
        return Prediction(file, caption=result.pred_caption)

    return list(map(caption, files, zip(*streams, strict=True)))


def _describe(stream: Stream, batch: Batch) -> np.ndarray:
    return stream.describe(batch['inputs'][0], batch['data_samples'][0].key)


@dataclass(frozen=True)
class _HeldRows:
    """One video's features, where a pipeline expects a store of them."""

    rows: np.ndarray

    def read(self, clip_id: str) -> np.ndarray:
        return self.rows


def _each_video(
    work: Callable[[Batch], T], files: Sequence[str], pipeline: Compose, cfg: Config, title: str
) -> list[T | UserError]:
    """One at a time, so that a result depends on no other video, and a bad one spoils no other."""

    @torch.no_grad()
    def attempt(batch: Batch) -> list[T | UserError]:
        return [batch['data_samples'][0].get('error') or work(batch)]

    with config_key('test_dataloader'):
        loaders = Loaders(cfg.test_dataloader)
    samples = [Sample(file, 0, video_info(file), partial(_load, pipeline)) for file in files]
    return loaders.map_batches(attempt, samples, title, batch_size=1)


def _load(pipeline: Compose, info: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return Sample(info['filename'], 0, info, pipeline).load()
    except UserError as error:
        return dict(inputs=0, data_samples=BaseDataElement(error=error))
