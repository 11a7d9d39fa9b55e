import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from mmcil.distillers.base import RESNET_STAGES, Distiller
from mmcil.errors import require_amount, require_names
from mmcil.registry import DISTILLERS
from mmcil.structures import Step


@DISTILLERS.register_module()
class PODDistiller(Distiller):
    """Pooled outputs distillation (Douillard et al., ECCV 2020): FrameMaker's Eq. 8 and 11-13.

    The loss is ``sqrt(seen / new classes) * (spatial_weight * spatial + flat_weight * flat)``.
    It is PODNet's normalised form. The plain sums of Eq. 11-13 would swamp cross-entropy.

    Args:
        stages: The layers whose ``[N, T, C, H, W]`` maps the spatial term compares.
        features: The layer whose mean over time the flat term compares.
        spatial_weight: Factor on the spatial term.
        flat_weight: Factor on the flat term.
        samples: ``'memory'`` distils on exemplars, as FrameMaker does. PODNet uses ``'all'``.
    """

    idle_in_base_task = True

    def __init__(
        self,
        stages: Sequence[str] = RESNET_STAGES,
        features: str = 'cls_head.pool',
        spatial_weight: float = 3.0,
        flat_weight: float = 1.0,
        samples: str = 'all',
    ) -> None:
        require_names('stages', stages)
        require_amount('spatial_weight', spatial_weight)
        require_amount('flat_weight', flat_weight)
        super().__init__([*stages, features], samples)
        self.stages = tuple(stages)
        self.features = features
        self.spatial_weight = spatial_weight
        self.flat_weight = flat_weight

    def summarize(self, outputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        profiles = {f'spatial {stage}': _profiles(outputs[stage]) for stage in self.stages}
        return dict(profiles, flat=outputs[self.features].mean(dim=1).flatten(1))

    def __call__(self, step: Step) -> dict[str, Tensor]:
        student, teacher = step.student, step.teacher
        if teacher is None:
            return {}
        distances = [
            (student[name] - teacher[name]).norm(dim=-1).mean()
            for name in student
            if name != 'flat'
        ]
        new, old = student['flat'], teacher['flat']
        factor = math.sqrt(len(step.task.seen_classes) / len(step.task.own_classes))
        return dict(
            loss_spatial=factor * self.spatial_weight * torch.stack(distances).mean(),
            loss_flat=factor * self.flat_weight * (1 - cosine_similarity(new, old)).mean(),
        )


def _profiles(maps: Tensor) -> Tensor:
    """Each frame's energy by row and by column, as one unit vector: ``[N, T, C * (H + W)]``."""
    energy = maps.square()
    return normalize(torch.cat([energy.sum(dim=4), energy.sum(dim=3)], dim=3).flatten(2), dim=2)
