"""Memories that keep features and no pixels, and solve the head from them after each task."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmcil.datasets.prepare.split import source_of
from mmcil.errors import (
    UserError,
    require_choice,
    require_count,
    require_positive,
    require_share,
    some,
)
from mmcil.frozen.bank import Bank
from mmcil.frozen.solve import Moments, Suspect
from mmcil.memory.base import MemoryBuffer, require_state
from mmcil.memory.recordings import Recordings
from mmcil.models.closed_form import ClosedFormHead
from mmcil.models.features import encoder_digest, extract_features, labels_of
from mmcil.models.heads import LinearHead
from mmcil.registry import MEMORY_BUFFERS
from mmcil.runtime.console import warn
from mmcil.runtime.ranks import copy_from_main_rank
from mmcil.structures import Removal, Sample, TaskContext


@MEMORY_BUFFERS.register_module()
class FeatureMemory(MemoryBuffer):
    """Keeps features and no pixels, and solves a closed-form head from them after each task.

    Where a later task trains the backbone, the old features are moved as the new videos' moved.

    Args:
        per_class: Keep the features of at most so many videos of a class, and only the means and
            one covariance of the others. None keeps all, which ``mmcil forget`` needs in order
            to leave no trace, and training in later tasks needs too.
        events: Also keep the features of fully labelled recordings from end to end, and learn to
            find events from them. That needs all features, and a backbone that stays as it is.
    """

    keeps_features = True
    _has_covariance = True

    def __init__(self, per_class: int | None = None, events: bool = True) -> None:
        require_choice('events', events, True, False)
        if per_class is not None:
            require_count('per_class', per_class, minimum=0)
        self.per_class = per_class
        self._finds_events = events and per_class is None
        self._bank, self._recordings = Bank.empty(), Recordings()
        self._sums: dict[str, Tensor] | None = None  # Packed moments of the other videos.
        # Features of different tasks compare only while these two stay as they are.
        self._encoder: str | None = None
        self._scaling: dict[str, Any] | None = None
        self._before: Tensor | None = None  # The features of the task's videos, before it trained.
        self._correction: Removal | None = None  # What is still to be taken out of the sums.
        self._statistics: dict[str, float] = {}
        self.suspects: list[Suspect] = []  # The videos that cross-validation gets wrong.

    @property
    def memory_bytes(self) -> int:
        tensors = (self._bank.features, *(self._sums or {}).values())
        return self._recordings.nbytes + sum(tensor.nbytes for tensor in tensors)

    @property
    def leaves_no_trace(self) -> bool:
        return self._sums is None

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def replay(self, context: TaskContext) -> list[Sample]:
        return []

    def begin_task(self, context: TaskContext) -> None:
        model = context.model
        self._require_head(getattr(model, 'cls_head', None))
        self._require_same_encoder(model)
        if not context.epochs or not context.plain_samples:
            return
        if not any(parameter.requires_grad for parameter in model.backbone.parameters()):
            raise UserError(
                'The backbone is frozen and the head is solved, so set the epochs to 0.'
            )
        if self._sums is not None:
            raise UserError(
                'Sums of features cannot follow a backbone that trains. Set '
                '`train_cfg.epochs_per_task=0`, or start with a FeatureMemory that keeps all.'
            )
        if isinstance(head := model.cls_head, ClosedFormHead):
            new, self._before = _own_features(context)
            head.solve_for_training(self._bank.join(new))
            copy_from_main_rank(head.state_dict().values())

    def end_task(self, context: TaskContext) -> None:
        new, features = _own_features(context)
        if self._before is not None and len(self._bank):
            self._bank = self._bank.follow_drift(self._before, features)
            if self._recordings.by_video:
                warn('the backbone has trained, so old recordings no longer help to find events.')
            self._recordings = Recordings()
        if self._before is not None or (self._sums is None and not len(self._bank)):
            self._encoder, self._before = None, None
        self._require_same_encoder(context.model)
        head = context.model.cls_head
        self._correct_sums(new, head)
        self._bank = self._bank.join(new)
        if self._finds_events:
            self._recordings.add(context, _own_samples(context))
        if self.per_class is not None:
            self._bank, others = self._bank.split(self.per_class)
            if len(others):
                added = Moments.of(others, head.num_classes, _expansion(head))
                self._keep_sums(added if self._sums is None else Moments.unpack(self._sums) + added)

    def balance(self, context: TaskContext) -> None:
        self.refit(context.model)

    def refit(self, model: BaseModel) -> None:
        sums = None if self._sums is None else Moments.unpack(self._sums)
        self._statistics = self._solve(model.cls_head, sums)
        # Nodes with unlike processors round differently.
        copy_from_main_rank(model.cls_head.state_dict().values())

    def forget(self, removal: Removal) -> None:
        held = set(self._bank.videos)
        summed = {video: old for video, old in removal.learned.items() if video not in held}
        left = self._bank.without(removal.videos)
        emptied = set(self._bank.labels.tolist()).difference(left.labels.tolist())
        if self._sums is not None:
            emptied.difference_update(self._sums['counts'].nonzero().flatten().tolist())
            if summed and (not removal.is_correction or None in summed.values()):
                raise UserError(
                    'This run has summed its videos up, and cannot take one out. '
                    'Forget its class, and teach that again with `mmcil extend`.'
                )
            self._correction = replace(removal, learned=summed)
            if not summed:
                self._correct_sums(Bank.empty(), None)
        names = [removal.classes[label] for label in removal.kept_labels if label in emptied]
        if names and not removal.is_correction:
            raise UserError(f'That would leave {some(names)} without a video. Use --classes.')
        self._bank = left.relabel(removal.kept_labels)
        if not removal.is_correction:
            self._recordings.cut(held.difference(self._bank.videos) | removal.videos)

    def join(self, other: Any, labels: Sequence[int]) -> None:
        if self._sums is not None or other._sums is not None:
            raise UserError(
                'A run that has summed its videos up cannot be joined, nor can its classes. '
                'That takes a FeatureMemory without `per_class`.'
            )
        if (self._encoder, self._scaling) != (other._encoder, other._scaling):
            raise UserError(
                "The runs' encoders have different weights, so their features do not compare."
            )
        theirs = replace(other._bank, labels=torch.tensor(labels)[other._bank.labels])
        self._bank = self._bank.join(theirs)
        self._recordings.join(other._recordings)

    def state_dict(self) -> dict[str, Any]:
        return dict(
            bank=dict(vars(self._bank)),
            sums=self._sums,
            recordings=self._recordings.by_video,
            encoder=self._encoder,
            scaling=self._scaling,
            suspects=list(self.suspects),
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_state(state, 'bank')
        self._bank, self._sums = Bank(**state['bank']), state['sums']
        self._encoder, self._scaling = state['encoder'], state['scaling']
        self.suspects = state['suspects']
        self._recordings = Recordings(state['recordings'] if self._finds_events else None)

    def _require_head(self, head: object) -> None:
        if not isinstance(head, ClosedFormHead):
            raise UserError(
                "FeatureMemory needs `model.cls_head.type='mmcil.WhitenedMeansHead'`, "
                "or 'mmcil.RidgeHead'."
            )

    def _solve(self, head: Any, sums: Moments | None) -> dict[str, float]:
        finder = self._recordings.solve(self._bank)
        head.events.hold(finder._asdict() if finder else {})
        statistics = head.fit(self._bank, sums)
        self.suspects = head.suspects
        return statistics

    def _require_same_encoder(self, model: BaseModel) -> None:
        buffers = model.data_preprocessor.named_buffers()
        found = {name: [round(x, 3) for x in values.flatten().tolist()] for name, values in buffers}
        scaling = dict(found, trend=getattr(model.backbone, 'trend', 0))
        if self._scaling not in (None, scaling):
            raise UserError(
                f"The old classes' features were taken with {self._scaling}, not {scaling}. "
                "Keep the data preprocessor's and the backbone's settings."
            )
        if self._encoder not in (None, encoder := encoder_digest(model)):
            raise UserError(
                "The backbone has changed outside a task's epochs, so the old classes' features "
                'no longer hold. Keep it as it is, or train it with `train_cfg.epochs_per_task`.'
            )
        self._encoder, self._scaling = encoder, scaling

    def _correct_sums(self, new: Bank, head: object) -> None:
        """A corrected video is at hand, so its feature can be taken away from its old class."""
        if (removal := self._correction) is None or self._sums is None:
            return
        if not removal.learned.keys() <= set(new.videos):
            raise UserError(
                'This run has summed its stretches up, and cannot move one. Train anew.'
            )
        sums = Moments.unpack(self._sums).grown(len(removal.classes))
        if rows := [row for row, video in enumerate(new.videos) if video in removal.learned]:
            labels = torch.tensor([removal.learned[new.videos[row]] for row in rows])
            sums -= Moments.of(
                replace(new[rows], labels=labels), len(sums.counts), _expansion(head)
            )
        self._keep_sums(sums.keep(removal.kept_labels))
        self._correction = None

    def _keep_sums(self, sums: Moments) -> None:
        self._sums = sums.pack(self._has_covariance)


@MEMORY_BUFFERS.register_module()
class ClassStatistics(FeatureMemory):
    """A ``FeatureMemory`` of sums alone, for a ``LinearHead`` that the base task may have trained.

    This is streaming linear discriminant analysis (Hayes and Kanan, CVPR Workshops 2020), except
    that it ranks the classes by their cosine after whitening, as ``WhitenedMeansHead`` does.

    Args:
        shrinkage: How far the classes' shared covariance is drawn towards a multiple of the
            identity, above 0. At 1 nothing is whitened, and no covariance is stored.
    """

    def __init__(self, shrinkage: float = 0.7) -> None:
        require_positive('shrinkage', shrinkage)
        require_share('shrinkage', shrinkage)
        super().__init__(per_class=0)
        self.shrinkage, self._has_covariance = shrinkage, shrinkage < 1

    def _require_head(self, head: object) -> None:
        if not isinstance(head, LinearHead):
            raise UserError("Class statistics need `model.cls_head.type='mmcil.LinearHead'`.")
        if self._sums is not None and len(self._sums['scatter']) == 1 and self._has_covariance:
            raise UserError('This run has stored no covariance, so `memory.shrinkage` must stay 1.')

    @torch.no_grad()
    def _solve(self, head: Any, sums: Moments | None) -> dict[str, float]:
        assert sums is not None
        summary = sums.summary()
        whitening = summary.whitening(self.shrinkage)
        rows = whitening(torch.nn.functional.normalize(whitening(summary.means - summary.centre)))
        head.fc_cls.weight.copy_(rows)
        head.fc_cls.bias.copy_(-rows @ summary.centre)
        head.nme.fit(summary.means, torch.arange(len(rows)), len(rows))
        return {}


def _expansion(head: object) -> Any:
    return head.expand if isinstance(head, ClosedFormHead) else torch.nn.Identity()


def _own_samples(context: TaskContext) -> list[Sample]:
    """Joint training brings old classes' videos too."""
    labels = set(map(context.task.seen_classes.index, context.task.own_classes))
    return [sample for sample in context.plain_samples if sample.label in labels]


def _own_features(context: TaskContext) -> tuple[Bank, Tensor]:
    """The task's own videos, and their float32 features."""
    features = extract_features(context, samples := _own_samples(context))
    return bank_of(samples, features), features


def bank_of(samples: list[Sample], features: Tensor) -> Bank:
    if not features.half().isfinite().all():
        raise UserError(
            "The backbone's features are not finite, or too large for float16. Check its weights."
        )
    sources = [source_of(sample.key) for sample in samples]
    return Bank([sample.video for sample in samples], sources, labels_of(samples), features.half())
