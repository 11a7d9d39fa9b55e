"""Scores a model on the held-out videos of the tasks that it has seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.model import BaseModel

from mmcil.engine.checkpoints.format import Checkpoint
from mmcil.engine.checks.decord import require_decord_can_read
from mmcil.engine.checks.dry_run import dry_run
from mmcil.engine.data.feature_cache import FeatureCache
from mmcil.engine.data.held_out_videos import HeldOut, Videos
from mmcil.engine.data.loaders import Loaders
from mmcil.errors import config_key
from mmcil.evaluation.base import TaskMetric
from mmcil.evaluation.results import Scores
from mmcil.registry import METRICS
from mmcil.runtime.ranks import on_main_rank
from mmcil.structures import Task


class Evaluation(NamedTuple):
    scores: Scores
    predictions: dict[str, Any]  # By the video's path.
    exports: dict[str, Any]  # As `TaskMetric.export` gives them.


class Scorer:
    def __init__(self, cfg: Config, split: str, stored: Checkpoint | None) -> None:
        self.held_out = HeldOut(cfg, split, stored)
        with config_key('test_dataloader'):
            self.loaders = Loaders(cfg.test_dataloader)
        with config_key('test_evaluator'):
            self.metric = METRICS.build(cfg.test_evaluator)
            if not isinstance(self.metric, TaskMetric):
                raise TypeError(
                    'it cannot score by task. '
                    "Use type='mmcil.IncrementalAccuracy' or 'mmcil.CaptionMetrics'."
                )

    def check(self, model: BaseModel, tasks: Sequence[Task], is_tried: bool = False) -> bool:
        """Stop now if scoring would fail. Returns whether there is any video to score."""
        self.held_out.check(tasks)
        samples, rows = self.held_out.videos(tasks)
        if not samples:
            return False
        require_decord_can_read(samples, self.loaders)
        if not is_tried:
            dry_run(model, samples[-1], 'test_dataloader')
        infos = [samples[row].info for row in next(filter(None, reversed(rows)))]
        on_main_rank(lambda: self.metric.check(infos))
        return True

    @torch.no_grad()
    def score(
        self, model: BaseModel, tasks: Sequence[Task], cache: FeatureCache | None = None
    ) -> Evaluation:
        """The scores after ``tasks``, and each video's prediction. Always in float32."""
        samples, rows = videos = self.held_out.videos(tasks)
        if not samples:
            return Evaluation(Scores(metrics={}, per_task={}, videos=[0] * len(tasks)), {}, {})
        predictions = self._predict(model.eval(), videos, tasks, cache)
        scores = on_main_rank(lambda: self._scores(predictions, rows, tasks))
        by_video = {sample.key: one for sample, one in zip(samples, predictions, strict=True)}
        return Evaluation(scores, by_video, self.metric.export(predictions))

    def _predict(
        self, model: BaseModel, videos: Videos, tasks: Sequence[Task], cache: FeatureCache | None
    ) -> list[dict[str, Any]]:
        def describe(predictions: Sequence[Any]) -> list[dict[str, Any]]:
            return [self.metric.describe(one, tasks[-1].seen_classes) for one in predictions]

        if cache is not None and self.metric.needs_only_scores and cache.is_worth_using(model):
            samples = self.held_out.with_contents(videos, tasks)
            if all(sample.content for sample in samples):
                return describe(cache.predictions(model, samples))
        return self.loaders.map_batches(
            lambda batch: describe(model.test_step(batch)), videos.samples, 'scoring'
        )

    def _scores(
        self,
        predictions: Sequence[dict[str, Any]],
        rows: Sequence[Sequence[int]],
        tasks: Sequence[Task],
    ) -> Scores:
        metrics = self.metric.score(predictions)
        scored = {
            task: self.metric.score([predictions[row] for row in own])
            for task, own in zip(tasks, rows, strict=True)
            if own
        }
        measured = {name: [scores[name] for scores in scored.values()] for name in metrics}
        return Scores(
            metrics=metrics | self.metric.across_tasks(measured, list(scored)),
            per_task={name: [scored.get(task, {}).get(name) for task in tasks] for name in metrics},
            videos=list(map(len, rows)),
        )
