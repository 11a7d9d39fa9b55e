import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.distillers.base import Distiller
from mmcil.errors import UserError, require_amount
from mmcil.registry import DISTILLERS
from mmcil.structures import Step, TaskContext


@DISTILLERS.register_module()
class ActivationMapDistiller(Distiller):
    """LwM's attention distillation (Dhar et al., CVPR 2019).

    Take the old class that the student scores highest. Each model's map of it is the backbone's
    ``[T, C, H, W]`` output weighted by that model's row, as one unit vector of ``T * H * W``.
    The loss is the L1 distance of the two maps.

    Args:
        weight: Factor on the loss.
        samples: As for ``Distiller``.
    """

    idle_in_base_task = True

    def __init__(self, weight: float = 1.0, samples: str = 'all') -> None:
        require_amount('weight', weight)
        super().__init__(['backbone', 'cls_head'], samples)
        self.weight = weight
        self._teacher_rows = torch.empty(0)

    def begin_task(self, context: TaskContext) -> None:
        head = context.model.cls_head
        if head.fc_cls.weight.shape[1] != head.in_channels:
            raise UserError('ActivationMapDistiller needs a head with one vector for each class.')
        self._teacher_rows = head.fc_cls.weight[: len(context.task.old_classes)].detach().clone()

    def __call__(self, step: Step) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        logits = step.student['cls_head'].mean(dim=1).flatten(1)
        best = logits[:, : len(self._teacher_rows)].argmax(dim=1)
        rows = step.model.get_parameter('cls_head.fc_cls.weight')
        new = _class_maps(step.student['backbone'], rows[best])
        old = _class_maps(step.teacher['backbone'], self._teacher_rows[best])
        return dict(loss=self.weight * (new - old).abs().sum(dim=1).mean())


def _class_maps(maps: Tensor, rows: Tensor) -> Tensor:
    # No ReLU: an old class's map of a new video is mostly negative, and would give no gradient.
    return normalize(torch.einsum('ntchw,nc->nthw', maps, rows).flatten(1))
