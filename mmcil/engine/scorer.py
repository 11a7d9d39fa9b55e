"""Scores a model on the held-out videos of the tasks that it has seen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.model import BaseModel

from mmcil.datasets.source import Source
from mmcil.engine.dry_run import dry_run
from mmcil.engine.loading import Loaders
from mmcil.errors import config_key, require_choice
from mmcil.evaluation import TaskMetric
from mmcil.evaluation.results import Scores
from mmcil.registry import METRICS
from mmcil.runtime.ranks import on_main_rank
from mmcil.structures import Batch, Sample, Task


class Evaluation(NamedTuple):
    scores: Scores
    predictions: dict[str, Any]  # By the video's path.
    exports: dict[str, Any]  # As `TaskMetric.export` gives them.


class Scorer:
    """Applies the test pipeline to the test list or, for tuning, to the validation list."""

    def __init__(self, cfg: Config, split: str) -> None:
        with config_key('train_cfg'):
            require_choice('split', split, 'test', 'val')
        with config_key('test_dataloader'):
            self.loaders = Loaders(cfg.test_dataloader)
            pipeline = cfg.test_dataloader.dataset.pipeline
        with config_key(f'{split}_dataloader'):
            dataset = dict(cfg[f'{split}_dataloader'].dataset, pipeline=pipeline)
            self._source = Source(dataset, cfg.get('data_root'))
        with config_key('test_evaluator'):
            self._metric = METRICS.build(cfg.test_evaluator)
            if not isinstance(self._metric, TaskMetric):
                raise TypeError(
                    'it cannot score by task. '
                    "Use type='mmcil.IncrementalAccuracy' or 'mmcil.CaptionMetrics'."
                )

    def check(self, model: BaseModel, tasks: Sequence[Task]) -> None:
        """Stop now if one of ``tasks`` could not be scored."""
        for task in tasks:
            self._source.require_any(task.new_classes)
        self._source.require_files(tasks[-1].seen_classes)
        samples = self._source.samples(tasks[-1].seen_classes)
        dry_run(model, samples[0], 'test_dataloader')
        on_main_rank(lambda: self._metric.check([sample.info for sample in samples]))

    @torch.no_grad()
    def score(self, model: BaseModel, tasks: Sequence[Task]) -> Evaluation:
        """The scores after ``tasks``, and each video's prediction. Always in float32."""
        classes = tasks[-1].seen_classes
        samples = self._source.samples(classes)

        def predict(batch: Batch) -> list[dict[str, Any]]:
            return [self._metric.describe(one, classes) for one in model.test_step(batch)]

        model.eval()
        predictions = self.loaders.map_batches(predict, samples, 'scoring')
        scores = on_main_rank(lambda: self._scores(samples, predictions, tasks))
        by_video = {sample.key: one for sample, one in zip(samples, predictions, strict=True)}
        return Evaluation(scores, by_video, self._metric.export(predictions))

    def _scores(
        self,
        samples: Sequence[Sample],
        predictions: Sequence[dict[str, Any]],
        tasks: Sequence[Task],
    ) -> Scores:
        metrics = self._metric.score(predictions)
        pairs = list(zip(samples, predictions, strict=True))
        by_task = [
            self._metric.score([one for sample, one in pairs if sample.label in labels])
            for labels in (task.new_labels for task in tasks)
        ]
        per_task = {name: [scores[name] for scores in by_task] for name in metrics}
        return Scores(
            metrics=metrics | self._metric.across_tasks(per_task, tasks), per_task=per_task
        )
