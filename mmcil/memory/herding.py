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
