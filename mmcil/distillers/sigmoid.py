from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from mmcil.distillers.base import Distiller
from mmcil.distillers.positions import paired_outputs
from mmcil.errors import require_amount
from mmcil.registry import DISTILLERS
from mmcil.structures import Step


@DISTILLERS.register_module()
class SigmoidDistiller(Distiller):
    """The distillation of LwF-MC and iCaRL (Rebuffi et al., CVPR 2017).

    It is the binary cross-entropy of each old class's output against the teacher's, summed over
    classes. The head's ``SigmoidLoss(classes='new')`` is the other half of their loss.

    Args:
        weight: Factor on the loss.
        samples: As for ``Distiller``.
    """

    def __init__(self, weight: float = 1.0, samples: str = 'all') -> None:
        require_amount('weight', weight)
        super().__init__(['cls_head'], samples)
        self.weight = weight

    def __call__(self, step: Step) -> dict[str, Tensor]:
        if step.teacher is None:
            return {}
        student, teacher, _ = paired_outputs(step, 'cls_head', mask=None)
        losses = binary_cross_entropy_with_logits(student, teacher.sigmoid(), reduction='none')
        return dict(loss=self.weight * losses.sum(dim=-1).mean())
