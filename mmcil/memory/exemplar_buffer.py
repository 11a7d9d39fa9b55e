from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from mmaction.models import ActionDataPreprocessor
from mmengine.dataset import Compose
from torch import Tensor

from mmcil.errors import UserError, config_key
from mmcil.memory.balancing import Balancing
from mmcil.memory.base import Condenser, ExemplarSampler, MemoryBuffer
from mmcil.memory.budget import Budget, new_picks
from mmcil.memory.clip_layout import to_clips
from mmcil.memory.fidelity import feature_errors
from mmcil.memory.replay import ReplayPipeline
from mmcil.memory.shards import Record, read_frames, remove_unlisted_shards
from mmcil.memory.storing import Storing
from mmcil.models.features import extract_features, labels_of
from mmcil.registry import CONDENSERS, EXEMPLAR_SAMPLERS, MEMORY_BUFFERS, build_part
from mmcil.runtime.ranks import my_share
from mmcil.structures import Sample, TaskContext

FORMAT_VERSION = 1


@MEMORY_BUFFERS.register_module()
class ExemplarBuffer(MemoryBuffer):
    """Keeps the pixels of a few videos of each class, and fits the class means of NME to them.

    Args:
        per_class: Exemplars of each class, at most.
        total: Exemplars in all, at most. Classes get equal shares, so old ones lose their last.
        sampler: Which videos. The default is herding.
        condenser: What to store of each. None stores the whole clip.
        augment: MMAction2 transforms for replayed frames. They break a prompt's alignment.
        balance: ``epochs``, ``lr`` and ``batch_size`` for fine-tuning the head on the memory
            after each later task. None leaves the head as training left it.
        source_frames: Frames of each video that the condenser gets, if not the clip's own.
        previews: Exemplars of each task whose making ``report.html`` shows.
            Their source frames stay in the run's folder.
    """

    def __init__(
        self,
        per_class: int | None = None,
        total: int | None = None,
        sampler: Mapping[str, Any] | None = None,
        condenser: Mapping[str, Any] | None = None,
        augment: Sequence[Mapping[str, Any]] = (),
        balance: Mapping[str, Any] | None = None,
        source_frames: int | None = None,
        previews: int = 0,
    ) -> None:
        self.budget = Budget(per_class, total)
        with config_key('memory.sampler'):
            sampler = sampler or dict(type='mmcil.Herding')
            self.sampler: ExemplarSampler = build_part(sampler, EXEMPLAR_SAMPLERS, ExemplarSampler)
        with config_key('memory.condenser'):
            self.condenser: Condenser | None = None
            if condenser:
                self.condenser = build_part(condenser, CONDENSERS, Condenser)
        self.storing = Storing(self.condenser, source_frames, previews)
        with config_key('memory.augment'):
            self.augment = Compose(augment) if augment else None
        with config_key('memory.balance'):
            self.balancing = None if balance is None else Balancing(**balance)
        self._records: list[Record] = []
        self._videos_seen = Counter[int]()  # By label.
        self._features = torch.empty(0)  # Of the records, under the model of the latest task.
        self._statistics: dict[str, float] = {}

    @property
    def memory_bytes(self) -> int:
        return sum(record.size for record in self._records)

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def require_room(self, classes: int) -> None:
        self.budget.share(classes)

    def begin_task(self, context: TaskContext) -> None:
        if not hasattr(context.model, 'cls_head'):
            raise UserError('A memory of exemplars is for recognizers. Set `memory=None`.')
        for record in my_share(self._records):
            read_frames(context.work_dir / 'memory', record)
        self._require_replayable(context)

    def replay(self, context: TaskContext) -> list[Sample]:
        return self._samples(context, self.augment)

    def end_task(self, context: TaskContext) -> None:
        features = extract_features(context, context.plain_samples, 'selecting')
        chosen = self._choose(context, features)
        self._store(context, [context.plain_samples[row] for row in chosen])

        exemplars = self._samples(context)
        stored = self._features = extract_features(context, exemplars, 'class means')
        context.model.cls_head.nme.fit(stored, labels_of(exemplars), len(context.task.seen_classes))
        self._statistics = dict(
            exemplars=len(exemplars),
            feature_error=feature_errors(stored[-len(chosen) :], features[chosen]).mean().item(),
        )

    def balance(self, context: TaskContext) -> None:
        if self.balancing is not None and context.task.old_classes:
            labels = labels_of(self._samples(context))
            self.balancing.fit(context.model.cls_head, self._features, labels)

    def tidy(self, work_dir: Path) -> None:
        remove_unlisted_shards(work_dir / 'memory', self._records)

    def state_dict(self) -> dict[str, Any]:
        return dict(
            format_version=FORMAT_VERSION,
            records=list(map(asdict, self._records)),
            videos_seen=dict(self._videos_seen),
            condenser={} if self.condenser is None else self.condenser.state_dict(),
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (version := state.get('format_version')) != FORMAT_VERSION:
            raise UserError(f'The memory has format version {version!r}. Upgrade mmcil to read it.')
        self._records = [Record(**record) for record in state['records']]
        self._videos_seen = Counter(state['videos_seen'])
        if self.condenser is not None:
            self.condenser.load_state_dict(state.get('condenser', {}))

    def _require_replayable(self, context: TaskContext) -> None:
        """Try one clip now, and not after hours of training."""
        format_shape = context.model.data_preprocessor.format_shape
        clip = to_clips(self.storing.view(context.plain_samples[0]).load()['inputs'], format_shape)
        if clip.dtype != torch.uint8:
            raise UserError('The validation pipeline must give uint8 pixels for the memory.')
        pipeline = ReplayPipeline(context.work_dir / 'memory', format_shape, self.augment)
        with config_key('memory.augment'):
            future = pipeline.pack(clip.permute(0, 2, 3, 1).numpy(), 0, len(clip))
        # The data preprocessor would pad unequal clips to one size without a word.
        videos = context.train_samples[0].load()['inputs'].shape
        for exemplar in (future, *(sample.load() for sample in self.replay(context)[:1])):
            if (shape := exemplar['inputs'].shape) != videos:
                raise UserError(
                    f'Exemplars are {list(shape)} and training clips are {list(videos)}, so they '
                    'cannot share a batch. Give the training pipeline the size of the validation '
                    'pipeline, or of `memory.augment` if there is one.'
                )

    def _choose(self, context: TaskContext, features: Tensor) -> list[int]:
        labels = labels_of(context.plain_samples)
        share = self.budget.share(len(context.task.seen_classes))
        held = Counter(record.label for record in self._records)
        chosen = []
        for label in map(context.task.seen_classes.index, context.task.own_classes):
            rows = (labels == label).nonzero().flatten()
            count = new_picks(share, held[label], self._videos_seen[label], len(rows))
            chosen += rows[self.sampler.select(features[rows], count)].tolist()
            self._videos_seen[label] += len(rows)
        return chosen

    def _store(self, context: TaskContext, videos: Sequence[Sample]) -> None:
        """A shard never changes, so the rest of one that loses exemplars moves to the new one."""
        kept = self.budget.keep(self._records, len(context.task.seen_classes), videos)
        thinned = {record.shard for record in set(self._records) - set(kept)}
        moving = [record for record in kept if record.shard in thinned]
        new, moved = self.storing.store(context, videos, moving)
        places = dict(zip(moving, moved, strict=True))
        self._records = [places.get(record, record) for record in kept] + new

    def _samples(self, context: TaskContext, augment: Compose | None = None) -> list[Sample]:
        preprocessor = context.model.data_preprocessor
        pipeline = ReplayPipeline(context.work_dir / 'memory', preprocessor.format_shape, augment)
        # Mixup augments in the preprocessor, and so may a user's own.
        is_plain = type(preprocessor) is ActionDataPreprocessor and preprocessor.blending is None
        flags = dict(from_memory=True, is_constant=is_plain and augment is None)
        samples, uses = [], Counter[str]()
        for record in self._records:
            # Videos of two data roots may have one name, and a key must be an exemplar's own.
            uses[record.key] += 1
            key = record.key if uses[record.key] == 1 else f'{record.key} ({uses[record.key]})'
            samples.append(Sample(key, record.label, dict(record=record), pipeline, **flags))
        return samples
