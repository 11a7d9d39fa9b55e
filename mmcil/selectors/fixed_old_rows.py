import torch
from torch import Tensor

from mmcil.errors import UserError
from mmcil.registry import PARAMETER_SELECTORS
from mmcil.selectors.base import ParameterSelector
from mmcil.structures import TaskContext


@PARAMETER_SELECTORS.register_module()
class FixedOldRows(ParameterSelector):
    """Holds the old classes' rows of the head still, as UCIR does (Hou et al., CVPR 2019)."""

    idle_in_base_task = True

    def select(self, context: TaskContext) -> dict[str, Tensor]:
        if not hasattr(context.model, 'cls_head'):
            raise UserError('FixedOldRows is for recognizers. Remove it from `selectors`.')
        masks = {}
        for name, parameter in context.model.cls_head.fc_cls.named_parameters('cls_head.fc_cls'):
            masks[name] = torch.ones_like(parameter, dtype=torch.bool)
            masks[name][: len(context.task.old_classes)] = False
        return masks
