from collections.abc import Sequence
from typing import Any

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn.functional import normalize

from mmcil.errors import require_count
from mmcil.models.features import new_class_features
from mmcil.models.growing_layers import GrowingLinear
from mmcil.models.heads.base import IncrementalHead
from mmcil.models.heads.cosine import at_length_of
from mmcil.registry import MODELS
from mmcil.structures import TaskContext


@MODELS.register_module()
class MultiProxyHead(IncrementalHead):
    """PODNet's local similarity classifier (Douillard et al., ECCV 2020).

    A class's score is the mean of its proxies' cosines, weighted by their softmax. It lies
    between -1 and 1, so it needs a loss that scales it, such as ``NCALoss``.

    Args:
        in_channels: Channels of the backbone's output.
        proxies: Vectors for each class. They lie end to end in its row, and start as the
            k-means centres of its features.
        kwargs: As for ``IncrementalHead``.
    """

    def __init__(self, in_channels: int, proxies: int = 10, **kwargs: Any) -> None:
        require_count('proxies', proxies)
        super().__init__(in_channels, False, **{'loss_cls': dict(type='mmcil.NCALoss'), **kwargs})
        self.proxies = proxies
        self.fc_cls = GrowingLinear(proxies * in_channels)

    def classify(self, features: Tensor) -> Tensor:
        cosines = normalize(features) @ normalize(self._all_proxies()).T
        cosines = cosines.unflatten(1, (self.num_classes, self.proxies))
        return (cosines.softmax(dim=2) * cosines).sum(dim=2)

    def new_rows(self, context: TaskContext) -> Tensor:
        return self.imprinted_rows(new_class_features(context))

    def imprinted_rows(self, classes: Sequence[Tensor]) -> Tensor:
        """One row for each class's ``[N, C]`` unit features."""
        centres = torch.cat([self._centres(units) for units in classes])
        return at_length_of(centres, self._all_proxies()).reshape(-1, self.fc_cls.weight.shape[1])

    def _all_proxies(self) -> Tensor:
        return self.fc_cls.weight.reshape(-1, self.in_channels)

    def _centres(self, features: Tensor) -> Tensor:
        """A class with too few different videos has each of them as a proxy, in turn."""
        centres = features.unique(dim=0)
        if len(centres) > self.proxies:
            found, _ = kmeans2(features.double().numpy(), self.proxies, minit='++')
            centres = torch.from_numpy(found).float()
        return centres[torch.arange(self.proxies) % len(centres)]
