from typing import Any

import torch
from mmengine.model import BaseModel

from mmcil.errors import UserError, require_positive, require_share
from mmcil.memory.base import MemoryBuffer, require_memory_format
from mmcil.memory.statistics.class_moments import ClassMoments
from mmcil.models.features import encoder_digest, extract_features, labels_of
from mmcil.models.heads.linear import LinearHead
from mmcil.registry import MEMORY_BUFFERS
from mmcil.runtime.digests import weights_digest
from mmcil.structures import Sample, TaskContext

FORMAT_VERSION = 1


@MEMORY_BUFFERS.register_module()
class ClassStatistics(MemoryBuffer):
    """Keeps no pixels, only the statistics of a fixed backbone's features, and solves for the head.

    They are those of streaming linear discriminant analysis (Hayes and Kanan, CVPR Workshops
    2020). After any order of tasks, the head is that of learning all classes at once.

    Args:
        shrinkage: How far the classes' shared covariance is drawn towards a multiple of the
            identity, above 0. At 1 nothing is whitened, and no covariance is stored.
    """

    def __init__(self, shrinkage: float = 0.7) -> None:
        require_positive('shrinkage', shrinkage)
        require_share('shrinkage', shrinkage)
        self.shrinkage = shrinkage
        self._moments: ClassMoments | None = None
        self._backbone: str | None = None  # The digest of the weights that gave the features.
        self._scaling: dict[str, Any] | None = None

    @property
    def memory_bytes(self) -> int:
        return sum(one.nbytes for one in vars(self._moments).values()) if self._moments else 0

    def replay(self, context: TaskContext) -> list[Sample]:
        return []

    def begin_task(self, context: TaskContext) -> None:
        if not isinstance(getattr(context.model, 'cls_head', None), LinearHead):
            raise UserError("Class statistics need `model.cls_head.type='mmcil.LinearHead'`.")
        if self._moments and not self._moments.has_covariance and self.shrinkage < 1:
            raise UserError('This run has stored no covariance, so `memory.shrinkage` must stay 1.')
        if self._scaling not in (None, scaling := _scaling(context.model)):
            raise UserError(
                f"The old classes' statistics were taken with {self._scaling}, not {scaling}. "
                "Keep the data preprocessor's and the backbone's settings."
            )
        self._scaling = scaling

    def end_task(self, context: TaskContext) -> None:
        self._require_same_backbone(context)
        labels = list(map(context.task.seen_classes.index, context.task.own_classes))
        videos = [sample for sample in context.plain_samples if sample.label in labels]
        features, own = extract_features(context, videos, 'summing up'), labels_of(videos)
        if not features.isfinite().all():
            raise UserError("The backbone's features are not finite. Check its weights.")
        self._moments = self._moments or ClassMoments.empty(features.shape[1], self.shrinkage < 1)
        for label in labels:
            self._moments.add(label, features[own == label])

    @torch.no_grad()
    def balance(self, context: TaskContext) -> None:
        assert self._moments is not None
        head, means = context.model.cls_head, self._moments.means
        weights, biases = self._moments.discriminant(self.shrinkage)
        head.fc_cls.weight.copy_(weights)
        head.fc_cls.bias.copy_(biases)
        head.nme.fit(means, torch.arange(len(means)), len(means))

    def state_dict(self) -> dict[str, Any]:
        moments = self._moments and dict(vars(self._moments))
        source = dict(backbone=self._backbone, scaling=self._scaling)
        return dict(format_version=FORMAT_VERSION, moments=moments, **source)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_memory_format(state, FORMAT_VERSION, 'moments')
        self._backbone, self._scaling = state['backbone'], state['scaling']
        self._moments = state['moments'] and ClassMoments(**state['moments'])

    def _require_same_backbone(self, context: TaskContext) -> None:
        backbone = encoder_digest(context.model)
        # Release 0.1.0 left a neck out.
        if self._backbone not in (None, backbone, weights_digest(context.model.backbone)):
            raise UserError(
                "Training has changed the backbone, so the old classes' statistics no longer hold. "
                'Only the base task may train. Set `train_cfg.epochs_per_task=0`, and --resume.'
            )
        self._backbone = backbone


def _scaling(model: BaseModel) -> dict[str, Any]:
    """What sets the features' scale, beside the weights."""
    buffers = model.data_preprocessor.named_buffers()
    found = {name: [round(x, 3) for x in one.flatten().tolist()] for name, one in buffers}
    return dict(found, trend=getattr(model.backbone, 'trend', 0))
