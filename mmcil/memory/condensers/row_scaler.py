"""Loss scaling for each clip alone. Under PyTorch's, one overflow costs all clips their step."""

import torch
from torch import Tensor


class RowScaler:
    """Scales each of so many losses, if they are computed in float16."""

    def __init__(self, rows: int, dtype: torch.dtype, device: torch.device) -> None:
        self._is_needed = dtype == torch.float16
        self._scale = torch.full([rows, 1], 256.0, device=device)

    def total(self, losses: Tensor) -> Tensor:
        """What to take the gradient of."""
        return (losses * self._scale[:, 0]).sum() if self._is_needed else losses.sum()

    def unscale(self, *gradients: Tensor) -> None:
        """In place. A row that overflowed gets a gradient of zero, and then a lower scale."""
        if not self._is_needed:
            return
        rows = [one.unflatten(0, (len(self._scale), -1)) for one in gradients]
        is_finite = torch.stack([one.isfinite().flatten(1).all(dim=1) for one in rows]).all(dim=0)
        for one in rows:
            shape = [-1] + [1] * (one.ndim - 1)
            one.div_(self._scale.view(shape)).masked_fill_(~is_finite.view(shape), 0)
        self._scale = self._scale.where(is_finite[:, None], self._scale / 4)

    def keep(self, rows: list[int]) -> None:
        self._scale = self._scale[rows]
