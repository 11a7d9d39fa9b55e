from typing import Any

import torch
from mmengine.model import BaseModel

from mmcil.errors import UserError, require_positive, require_share
from mmcil.memory.base import MemoryBuffer, require_memory_format
from mmcil.memory.statistics.class_moments import ClassMoments
from mmcil.memory.statistics.fixed_encoder import FixedEncoder, own_features
from mmcil.models.heads.linear import LinearHead
from mmcil.registry import MEMORY_BUFFERS
from mmcil.structures import Removal, Sample, TaskContext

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
        self._encoder = FixedEncoder()

    @property
    def memory_bytes(self) -> int:
        return self._moments.nbytes if self._moments else 0

    def replay(self, context: TaskContext) -> list[Sample]:
        return []

    def begin_task(self, context: TaskContext) -> None:
        if not isinstance(getattr(context.model, 'cls_head', None), LinearHead):
            raise UserError("Class statistics need `model.cls_head.type='mmcil.LinearHead'`.")
        if self._moments and not self._moments.has_covariance and self.shrinkage < 1:
            raise UserError('This run has stored no covariance, so `memory.shrinkage` must stay 1.')
        self._encoder.require_same_scaling(context.model)

    def end_task(self, context: TaskContext) -> None:
        self._encoder.require_same_weights(context.model)
        _, features, labels = own_features(context)
        self._moments = self._moments or ClassMoments.empty(features.shape[1], self.shrinkage < 1)
        for label in map(context.task.seen_classes.index, context.task.own_classes):
            self._moments.add(label, features[labels == label])

    def balance(self, context: TaskContext) -> None:
        self._solve(context.model.cls_head)

    def forget(self, removal: Removal) -> None:
        assert self._moments is not None
        if len(removal.kept_labels) == len(removal.classes):
            raise UserError(
                'ClassStatistics has summed its videos up, and cannot take one out. '
                'Forget its class, and teach that again with `mmcil extend`.'
            )
        self._moments.keep(removal.kept_labels)

    def refit(self, model: BaseModel) -> None:
        self._solve(model.cls_head)

    def state_dict(self) -> dict[str, Any]:
        moments = self._moments and dict(vars(self._moments))
        return dict(format_version=FORMAT_VERSION, moments=moments, **vars(self._encoder))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        require_memory_format(state, FORMAT_VERSION, 'moments')
        self._encoder = FixedEncoder(state['backbone'], state['scaling'])
        self._moments = state['moments'] and ClassMoments(**state['moments'])

    @torch.no_grad()
    def _solve(self, head: Any) -> None:
        assert self._moments is not None
        means = self._moments.means
        weights, biases = self._moments.discriminant(self.shrinkage)
        head.fc_cls.weight.copy_(weights)
        head.fc_cls.bias.copy_(biases)
        head.nme.fit(means, torch.arange(len(means)), len(means))
