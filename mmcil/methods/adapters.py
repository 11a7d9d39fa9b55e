from collections.abc import Mapping
from functools import partial
from typing import Any

from mmaction.models import Recognizer2D
from torch import Tensor, nn

from mmcil.errors import require_count
from mmcil.models import GrowingModule
from mmcil.registry import MODELS


@MODELS.register_module()
class AdapterRecognizer(Recognizer2D, GrowingModule):
    """Each later task adds small residual adapters (Rebuffi et al., NeurIPS 2017), and trains them.

    Earlier tasks' adapters are fixed, and all are applied, so predicting needs no task's number.
    Hold the backbone still with ``FixedLayers``.

    Args:
        channels: The layers of the backbone that get adapters, and each one's output channels.
        width: Channels inside an adapter.
        kwargs: As for MMAction2's ``Recognizer2D``.
    """

    def __init__(self, channels: Mapping[str, int], width: int = 16, **kwargs: Any) -> None:
        require_count('width', width)
        super().__init__(**kwargs)
        self.channels, self.width = dict(channels), width
        self.adapters: Any = nn.ModuleList(nn.ModuleList() for _ in channels)
        for place, layer in enumerate(channels):
            module = self.get_submodule(f'backbone.{layer}')
            module.register_forward_hook(partial(self._adapt, place))

    def grow(self, task: int, new_classes: int) -> None:
        if task == 0:
            return
        self.adapters.requires_grad_(False)
        for place, channels in enumerate(self.channels.values()):
            up = nn.Conv2d(self.width, channels, 1, bias=False)
            nn.init.zeros_(up.weight)  # A new adapter starts by changing nothing.
            adapter = nn.Sequential(nn.Conv2d(channels, self.width, 1), nn.GELU(), up)
            self.adapters[place].append(adapter)

    def _adapt(self, place: int, layer: nn.Module, inputs: object, maps: Tensor) -> Tensor:
        return maps + sum(adapter(maps) for adapter in self.adapters[place])
