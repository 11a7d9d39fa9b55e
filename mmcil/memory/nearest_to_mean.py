from torch import Tensor
from torch.nn.functional import normalize

from mmcil.memory.base import ExemplarSampler
from mmcil.registry import EXEMPLAR_SAMPLERS


@EXEMPLAR_SAMPLERS.register_module()
class NearestToMean(ExemplarSampler):
    """TCD's choice: the videos whose unit features lie closest to their mean."""

    def select(self, features: Tensor, count: int) -> list[int]:
        features = normalize(features)
        closeness = features @ features.mean(dim=0)
        return closeness.argsort(descending=True, stable=True)[:count].tolist()
