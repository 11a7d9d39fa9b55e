import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from mmcil.errors import UserError, require_amount, require_positive
from mmcil.registry import MODELS


@MODELS.register_module()
class NCALoss(nn.Module):
    """PODNet's hinged NCA loss (Douillard et al., ECCV 2020), as a mean over samples.

    For the scores s and the label y it is
    ``max(0, log(sum of exp(scale * s[i]) over i != y) - scale * (s[y] - margin))``.

    Args:
        margin: How far the label's score should lead.
        scale: The first value of the learned factor on the scores.
    """

    def __init__(self, margin: float = 0.6, scale: float = 1.0) -> None:
        require_amount('margin', margin)
        require_positive('scale', scale)
        super().__init__()
        self.margin = margin
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        if labels.ndim != 1:
            raise UserError('NCALoss takes no soft labels. Turn off label smoothing and blending.')
        is_label = one_hot(labels, scores.shape[1]).bool()
        logits = self.scale * (scores - self.margin * is_label)
        # Not minus infinity, whose gradient is undefined while there is only one class.
        rivals = logits.masked_fill(is_label, torch.finfo(logits.dtype).min).logsumexp(dim=1)
        return (rivals - (logits * is_label).sum(dim=1)).relu().mean()
