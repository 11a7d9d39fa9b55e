"""Ways to choose the videos of a class that become its exemplars."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.memory.base import ExemplarSampler
from mmcil.registry import EXEMPLAR_SAMPLERS


@EXEMPLAR_SAMPLERS.register_module()
class Herding(ExemplarSampler):
    """iCaRL's herding: each pick brings the exemplars' mean closest to the class's mean."""

    def select(self, features: Tensor, count: int) -> list[int]:
        features = normalize(features)
        mean = features.mean(dim=0)
        wanted = mean.clone()
        chosen: list[int] = []
        for _ in range(count):
            scores = features @ wanted
            scores[chosen] = -torch.inf
            chosen.append(int(scores.argmax()))
            wanted += mean - features[chosen[-1]]
        return chosen


@EXEMPLAR_SAMPLERS.register_module()
class NearestToMean(ExemplarSampler):
    """TCD's choice: the videos whose unit features lie closest to their mean."""

    def select(self, features: Tensor, count: int) -> list[int]:
        features = normalize(features)
        closeness = features @ features.mean(dim=0)
        return closeness.argsort(descending=True, stable=True)[:count].tolist()


@EXEMPLAR_SAMPLERS.register_module()
class RandomSampling(ExemplarSampler):
    """Any videos, drawn by the run's seed and the task."""

    def select(self, features: Tensor, count: int) -> list[int]:
        return torch.randperm(len(features))[:count].tolist()
