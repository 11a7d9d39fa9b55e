from typing import Any

import torch
from torch import Tensor

from mmcil.distillers.base import Distiller
from mmcil.errors import UserError, require_amount, require_count
from mmcil.registry import DISTILLERS
from mmcil.structures import Step, TaskContext


@DISTILLERS.register_module()
class MarginRanking(Distiller):
    """UCIR's inter-class separation (Hou et al., CVPR 2019), on exemplars.

    An exemplar's cosine with its own row should lead those with the closest new rows.
    The loss is the mean of ``max(0, margin - own + rival)`` over exemplars and rivals.

    Args:
        margin: How far it should lead.
        rivals: New classes that each exemplar is held against, or all if there are fewer.
        weight: Factor on the loss.
    """

    idle_in_base_task = True

    def __init__(self, margin: float = 0.5, rivals: int = 2, weight: float = 1.0) -> None:
        require_amount('margin', margin)
        require_count('rivals', rivals)
        require_amount('weight', weight)
        super().__init__(['cls_head.pool'], samples='memory')
        self.margin = margin
        self.rivals = rivals
        self.weight = weight

    def begin_task(self, context: TaskContext) -> None:
        if not hasattr(context.model.cls_head, 'cosines'):
            raise UserError("MarginRanking needs `model.cls_head.type='mmcil.CosineHead'`.")

    def __call__(self, step: Step) -> dict[str, Tensor]:
        if not step.task.new_classes:
            return {}
        head: Any = step.model.cls_head
        cosines = head.cosines(step.student['cls_head.pool'].mean(dim=1).flatten(1))
        labels = torch.stack([sample.gt_label for sample in step.batch['data_samples']])
        if labels.shape[1] != 1:
            raise UserError('MarginRanking takes no soft labels. Turn off blending.')
        new = cosines[:, len(step.task.old_classes) :]
        rivals = new.topk(min(self.rivals, new.shape[1])).values
        shortfalls = (self.margin - cosines.gather(1, labels) + rivals).relu()
        return dict(loss=self.weight * shortfalls.mean())
