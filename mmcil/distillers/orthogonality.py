from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.distillers.base import RESNET_STAGES, Distiller
from mmcil.errors import require_amount, require_names
from mmcil.registry import DISTILLERS
from mmcil.structures import Step


@DISTILLERS.register_module()
class FrameOrthogonality(Distiller):
    """TCD's regulariser (Park, Kang and Han, ICCV 2021), which keeps frames' features apart.

    For each channel, take the ``[T, T]`` cosines between its frames' maps, less the identity.
    The loss is their Frobenius norm over ``T * (T - 1)``, summed over channels, as a mean over
    samples and stages. It applies in the base task too, and ignores the teacher.

    Args:
        stages: The layers whose ``[N, T, C, H, W]`` maps it reads.
        weight: Factor on the loss.
    """

    def __init__(self, stages: Sequence[str] = RESNET_STAGES, weight: float = 0.01) -> None:
        require_names('stages', stages)
        require_amount('weight', weight)
        super().__init__(stages)
        self.weight = weight

    def summarize(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {stage: _overlap(maps) for stage, maps in outputs.items()}

    def __call__(self, step: Step) -> dict[str, Tensor]:
        return dict(loss=self.weight * torch.stack(list(step.student.values())).mean())


def _overlap(maps: Tensor) -> Tensor:
    frames = maps.shape[1]
    units = normalize(maps.transpose(1, 2).flatten(3), dim=3)
    excess = units @ units.mT - torch.eye(frames, device=maps.device)
    return excess.flatten(2).norm(dim=2).sum(dim=1) / max(frames * (frames - 1), 1)
