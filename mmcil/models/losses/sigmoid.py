from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from mmcil.errors import require_choice
from mmcil.registry import MODELS
from mmcil.structures import TaskAware, TaskContext


@MODELS.register_module()
class SigmoidLoss(nn.Module, TaskAware):
    """Binary cross-entropy for each class, as in iCaRL (Rebuffi et al., CVPR 2017).

    It is summed over classes, since a mean would undertrain, and is a mean over samples.

    Args:
        classes: ``'new'`` leaves the old classes' outputs to ``SigmoidDistiller``.
            ``'all'`` trains them on the labels too.
    """

    def __init__(self, classes: str = 'all') -> None:
        require_choice('classes', classes, 'all', 'new')
        super().__init__()
        self.classes = classes
        self._first = 0

    def begin_task(self, context: TaskContext) -> None:
        self._first = len(context.task.old_classes) if self.classes == 'new' else 0

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = one_hot(labels, logits.shape[1]) if labels.ndim == 1 else labels
        logits, targets = logits[:, self._first :], targets[:, self._first :].to(logits)
        return binary_cross_entropy_with_logits(logits, targets, reduction='sum') / len(logits)
