from dataclasses import replace
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmcil.errors import UserError, require_count, some
from mmcil.memory.base import MemoryBuffer, require_memory_format
from mmcil.memory.statistics.class_moments import ClassMoments
from mmcil.memory.statistics.cross_validation import fit_head
from mmcil.memory.statistics.drift import follow_drift
from mmcil.memory.statistics.fixed_encoder import FixedEncoder, own_features
from mmcil.memory.statistics.kept_features import KeptFeatures
from mmcil.models.heads.closed_form import ClosedFormHead
from mmcil.registry import MEMORY_BUFFERS
from mmcil.runtime.ranks import copy_from_main_rank
from mmcil.structures import Removal, Sample, TaskContext

FORMAT_VERSION = 1


@MEMORY_BUFFERS.register_module()
class FeatureMemory(MemoryBuffer):
    """Keeps features and no pixels, and solves a closed-form head from them after each task.

    Where a later task trains the backbone, the old features are moved as the new videos' moved.

    Args:
        per_class: Keep the features of at most so many videos of a class, and only the means and
            one covariance of the others. None keeps all, which ``mmcil forget`` needs in order
            to leave no trace, and training in later tasks needs too.
    """

    def __init__(self, per_class: int | None = None) -> None:
        if per_class is not None:
            require_count('per_class', per_class, minimum=0)
        self.per_class = per_class
        self._kept: KeptFeatures | None = None
        self._rest: ClassMoments | None = None
        self._encoder = FixedEncoder()
        self._before = torch.empty(0)  # The features of the task's videos, before it trained.
        self._statistics: dict[str, float] = {}

    @property
    def memory_bytes(self) -> int:
        kept = 0 if self._kept is None else self._kept.features.nbytes
        return kept + (0 if self._rest is None else self._rest.nbytes)

    @property
    def leaves_no_trace(self) -> bool:
        return self._rest is None

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def replay(self, context: TaskContext) -> list[Sample]:
        return []

    def begin_task(self, context: TaskContext) -> None:
        if not isinstance(head := getattr(context.model, 'cls_head', None), ClosedFormHead):
            raise UserError(
                "FeatureMemory needs `model.cls_head.type='mmcil.WhitenedMeansHead'`, "
                "or 'mmcil.RidgeHead'."
            )
        self._encoder.require_same_scaling(context.model)
        self._encoder.require_same_weights(context.model)
        if not context.epochs or not context.plain_samples:
            return
        if not any(one.requires_grad for one in context.model.backbone.parameters()):
            raise UserError(
                'The backbone is frozen and the head is solved, so set the epochs to 0.'
            )
        if self._rest is not None:
            raise UserError(
                'Sums of features cannot follow a backbone that trains. '
                'Set `train_cfg.epochs_per_task=0`, or start with `memory.per_class=None`.'
            )
        videos, self._before, labels = own_features(context)
        kept = self._with(KeptFeatures.of(videos, self._before, labels))
        summary = self._sums(head).summary_with(head.expand(kept.features.float()), kept.labels)
        head.solve_for_training(summary)
        copy_from_main_rank(head.state_dict().values())

    def end_task(self, context: TaskContext) -> None:
        videos, features, labels = own_features(context)
        if len(self._before) and self._kept is not None:
            moved = follow_drift(self._kept.features.float(), self._before, features)
            self._kept = replace(self._kept, features=moved.half())
        if len(self._before):
            self._encoder.backbone, self._before = None, torch.empty(0)
        self._encoder.require_same_weights(context.model)
        self._kept = self._with(KeptFeatures.of(videos, features, labels))
        if self.per_class is not None:
            self._kept, others = self._kept.split(self.per_class)
            self._sum_up(context.model.cls_head.expand(others.features.float()), others.labels)

    def balance(self, context: TaskContext) -> None:
        self.refit(context.model)

    def forget(self, removal: Removal) -> None:
        kept = self._kept
        assert kept is not None
        videos = zip(kept.keys, kept.labels.tolist(), kept.sizes.tolist(), strict=True)
        left = kept[[row for row, video in enumerate(videos) if not removal.takes(*video)]]
        if self._rest is not None:
            if len(removal.kept_labels) == len(removal.classes):
                raise UserError(
                    'Under `memory.per_class` this run has summed videos up, and cannot take one '
                    'out. Forget its class, and teach that again with `mmcil extend`.'
                )
            self._rest.grow(len(removal.classes))
            self._rest.keep(removal.kept_labels)
        emptied = set(kept.labels.tolist()).difference(left.labels.tolist())
        if names := [removal.classes[one] for one in removal.kept_labels if one in emptied]:
            raise UserError(f'That would leave {some(names)} without a video. Use --classes.')
        labels = [removal.kept_labels.index(label) for label in left.labels.tolist()]
        self._kept = replace(left, labels=torch.tensor(labels, dtype=torch.long))

    def refit(self, model: BaseModel) -> None:
        assert self._kept is not None
        self._statistics = fit_head(model.cls_head, self._kept, self._sums(model.cls_head))
        # Nodes with unlike processors round differently.
        copy_from_main_rank(model.cls_head.state_dict().values())

    def state_dict(self) -> dict[str, Any]:
        return dict(
            format_version=FORMAT_VERSION,
            kept=None if self._kept is None else dict(vars(self._kept)),
            rest=self._rest and dict(vars(self._rest)),
            **vars(self._encoder),
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_memory_format(state, FORMAT_VERSION, 'kept')
        self._kept = state['kept'] and KeptFeatures(**state['kept'])
        self._rest = state['rest'] and ClassMoments(**state['rest'])
        self._encoder = FixedEncoder(state['backbone'], state['scaling'])

    def _with(self, new: KeptFeatures) -> KeptFeatures:
        return (new[[]] if self._kept is None else self._kept) + new

    def _sum_up(self, features: Tensor, labels: Tensor) -> None:
        for label in labels.unique().tolist():
            self._rest = self._rest or ClassMoments.empty(features.shape[1], has_covariance=True)
            self._rest.add(label, features[labels == label])

    def _sums(self, head: ClosedFormHead) -> ClassMoments:
        """Of the videos that are not kept, with a place for each class."""
        rest = self._rest or ClassMoments.empty(head.fc_cls.weight.shape[1], has_covariance=False)
        rest.grow(head.num_classes)
        return rest
