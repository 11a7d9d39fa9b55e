import torch
from torch import Tensor

from mmcil.memory.base import ExemplarSampler
from mmcil.registry import EXEMPLAR_SAMPLERS


@EXEMPLAR_SAMPLERS.register_module()
class RandomSampling(ExemplarSampler):
    """Any videos, drawn by the run's seed and the task."""

    def select(self, features: Tensor, count: int) -> list[int]:
        return torch.randperm(len(features))[:count].tolist()
