from abc import abstractmethod
from typing import Any

import torch
from mmaction.models.heads import BaseHead
from mmaction.structures import ActionDataSample
from torch import Tensor, nn

from mmcil.errors import UserError, require_choice, require_count
from mmcil.models.growing_layers import GrowingLinear
from mmcil.models.heads.calibration import Calibration
from mmcil.models.heads.collapse_alarm import CollapseAlarm
from mmcil.models.nearest_mean import NearestMean
from mmcil.structures import Removal, TaskAware, TaskContext


class IncrementalHead(BaseHead, TaskAware):
    """A head for ``Recognizer2D`` and ``Recognizer3D`` that has one row for each seen class.

    It works in float32 under any autocast: it is small, and MMAction2's accuracy code
    cannot read bfloat16. Distillers can read ``cls_head.pool``, the features of each frame,
    and ``cls_head``, the logits.

    Args:
        in_channels: Channels of the backbone's output. Those of SlowFast's pathways add up.
        bias: Whether each row has a bias.
        dropout_ratio: Dropout on each frame's features, as in TSM.
        average_frames: ``'features'`` classifies a clip's mean feature. ``'logits'`` classifies
            each frame and averages, as TCD does. Balancing and condensing always classify the mean.
        kwargs: ``loss_cls``, ``label_smooth_eps`` and the like, as for MMAction2's heads.
    """

    def __init__(
        self,
        in_channels: int,
        bias: bool,
        dropout_ratio: float = 0.0,
        average_frames: str = 'features',
        **kwargs: Any,
    ) -> None:
        require_count('in_channels', in_channels)
        require_choice('average_frames', average_frames, 'features', 'logits')
        if 'num_classes' in kwargs:
            raise TypeError('this head takes no `num_classes`: it grows with each task.')
        super().__init__(0, in_channels, **{'topk': 1, 'average_clips': 'prob', **kwargs})
        self.pool = _SpatialMean()
        self.dropout = nn.Dropout(dropout_ratio)
        # MMAction2's name, so that its checkpoints fit the linear head.
        self.fc_cls = GrowingLinear(in_channels, bias)
        self.nme = NearestMean(in_channels)
        self.calibration = Calibration()
        self.average_frames = average_frames
        self._alarm = CollapseAlarm()

    @abstractmethod
    def classify(self, features: Tensor) -> Tensor:
        """The logits of ``[N, C]`` features."""

    @abstractmethod
    def new_rows(self, context: TaskContext) -> Tensor:
        """The first weights of the task's new classes, ``[new classes, C]``."""

    def begin_task(self, context: TaskContext) -> None:
        # A base model brings its rows along.
        if self.num_classes < len(context.task.seen_classes):
            self.fc_cls.append(self.new_rows(context))
            self.num_classes: int = len(self.fc_cls.weight)
        # Mixup and CutMix make soft labels, which must be as wide as the head.
        if blending := getattr(context.model.data_preprocessor, 'blending', None):
            for one in (blending, *getattr(blending, 'augments', ())):
                one.num_classes = self.num_classes
        # Training moves the features. A memory fits new means when the task ends.
        self.nme.clear()
        self.calibration.clear()
        self._alarm = CollapseAlarm()

    def forget(self, removal: Removal) -> None:
        self.fc_cls.keep(removal.kept_labels)
        self.num_classes = len(removal.kept_labels)
        if self.nme.is_fitted:
            self.nme.means = self.nme.means[removal.kept_labels]
        self.calibration.clear()

    def frame_features(self, maps: Any, num_segs: int = 1) -> Tensor:
        """Pool a backbone's output to ``[clips, T, C]``. A 2D backbone's crops join in T."""
        pooled = self.pool(maps)
        if pooled.shape[1] != self.in_channels:
            raise UserError(
                f'`model.cls_head.in_channels` is {self.in_channels}, '
                f'but the backbone gives {pooled.shape[1]} channels.'
            )
        return pooled.unflatten(0, (len(_tensors(maps)[0]) // num_segs, -1))

    def forward(self, x: Any, num_segs: int = 1, **kwargs: Any) -> Tensor:
        with torch.autocast(self.fc_cls.weight.device.type, enabled=False):
            frames = self.frame_features(x, num_segs)
            if self.training:
                self._alarm.watch(frames.detach().mean(dim=1))
            frames = self.dropout(frames)
            if self.average_frames == 'features':
                return self.classify(frames.mean(dim=1))
            return self.classify(frames.flatten(0, 1)).unflatten(0, frames.shape[:2]).mean(dim=1)

    def predict(
        self, feats: Any, data_samples: list[ActionDataSample], **kwargs: Any
    ) -> list[ActionDataSample]:
        """Set ``pred_score`` and ``pred_label``.

        Class means add ``nme_score``. A calibration adds ``confidences`` and ``unknown``.
        """
        super().predict(feats, data_samples, **kwargs)
        if self.calibration.is_fitted:
            views = self(feats, **kwargs).unflatten(0, (len(data_samples), -1))
            for data_sample, logits in zip(data_samples, views, strict=True):
                confidences, unknown = self.calibration(logits)
                data_sample.set_data(dict(confidences=confidences, unknown=unknown))
        if self.nme.is_fitted:
            frames = self.frame_features(feats, kwargs.get('num_segs', 1))
            features = frames.reshape(len(data_samples), -1, self.in_channels).mean(dim=1)
            for data_sample, scores in zip(data_samples, self.nme(features), strict=True):
                data_sample.set_field(scores, 'nme_score')
        return data_samples

    @property
    def needs_only_frame_features(self) -> bool:
        """Whether ``predict`` gives the same from pooled features as from the backbone's maps."""
        methods = ('forward', 'predict', 'predict_by_feat', 'frame_features')
        is_own = (getattr(type(self), one) is getattr(IncrementalHead, one) for one in methods)
        return all(is_own) and type(self.pool) is _SpatialMean

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        self.num_classes = len(state_dict.get(prefix + 'fc_cls.weight', self.fc_cls.weight))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _tensors(output: Any) -> list[Tensor]:
    """What is classified of a backbone's output, in the order of MMAction2's own heads."""
    if isinstance(output, Tensor):
        return [output]
    # MViT gives patches and a class token for each stage. SlowFast gives its two pathways.
    return list(output[::-1]) if isinstance(output[-1], Tensor) else [output[-1][-1]]


class _SpatialMean(nn.Module):
    """``[N * T, C, H, W]``, ``[N, C, T, H, W]`` or ``[N, C]`` to float32 ``[N * T, C]``.

    Several tensors may differ in length, so each is pooled over time too, and they are joined.
    """

    def forward(self, output: Any) -> Tensor:
        maps = _tensors(output)
        if len(maps) == 1 and maps[0].ndim == 5:
            maps = [maps[0].transpose(1, 2).flatten(0, 1)]
        pooled = [one.float().reshape(*one.shape[:2], -1).mean(dim=2) for one in maps]
        return torch.cat(pooled, dim=1)
