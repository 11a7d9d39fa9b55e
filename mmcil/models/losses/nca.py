import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from mmcil.errors import UserError, require_amount
from mmcil.registry import MODELS


@MODELS.register_module()
class NCALoss(nn.Module):
    """PODNet's hinged NCA loss (Douillard et al., ECCV 2020), as a mean over samples.

    For the scores s and the label y it is
    ``max(0, log(sum of exp(scale * s[i]) over i != y) - scale * (s[y] - margin))``.

    Args:
        margin: How far the label's score should lead.
        scale: The first value of the learned factor on the scores. It is held at 1 or above.
    """

    def __init__(self, margin: float = 0.6, scale: float = 1.0) -> None:
        require_amount('margin', margin)
        require_amount('scale', scale)
        if scale < 1:
            raise ValueError(f'`scale` must be 1 or more, not {scale}.')
        super().__init__()
        self.margin = margin
        self.scale = nn.Parameter(torch.tensor(float(scale)))

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        if labels.ndim != 1:
            raise UserError('NCALoss takes no soft labels. Turn off label smoothing and blending.')
        # While labels trail by their margin, a lower scale lowers the loss. Below 0, it would
        # reward the wrong classes.
        self.scale.data.clamp_(min=1)
        is_label = one_hot(labels, scores.shape[1]).bool()
        logits = self.scale * (scores - self.margin * is_label)
        # Not minus infinity, whose gradient is undefined while there is only one class.
        rivals = logits.masked_fill(is_label, torch.finfo(logits.dtype).min).logsumexp(dim=1)
        return (rivals - (logits * is_label).sum(dim=1)).relu().mean()
