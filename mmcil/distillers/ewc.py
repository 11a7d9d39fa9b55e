from typing import Any

import torch
from torch import Tensor

from mmcil.distillers.base import Distiller
from mmcil.errors import require_amount
from mmcil.models.captioning.glossary import require_lasting_words
from mmcil.models.fisher import FisherInformation, old_rows
from mmcil.registry import DISTILLERS
from mmcil.structures import Removal, Step, TaskContext


@DISTILLERS.register_module()
class EWC(Distiller):
    """Elastic weight consolidation (Kirkpatrick et al., PNAS 2017), with one anchor.

    The loss is ``weight / 2 * sum(F * (w - w_before)²)``. F is summed over the earlier tasks,
    and ``w_before`` is where the last one ended. New rows are free. It needs no teacher.

    Args:
        weight: Factor on the loss.
        max_samples: As for ``FisherInformation``.
    """

    idle_in_base_task = True

    def __init__(self, weight: float, max_samples: int | None = None) -> None:
        require_amount('weight', weight)
        super().__init__()
        self.weight = weight
        self.fisher = FisherInformation(max_samples)
        self._springs: list[tuple[Tensor, Tensor, Tensor]] = []

    def begin_task(self, context: TaskContext) -> None:
        require_lasting_words(context.model, self)
        self._springs = []
        for name, fisher in self.fisher.values.items():
            parameter = context.model.get_parameter(name)
            anchor = old_rows(parameter, fisher).detach().clone()
            self._springs.append((parameter, anchor, fisher.to(anchor)))

    def __call__(self, step: Step) -> dict[str, Tensor]:
        terms = [
            (fisher * (old_rows(parameter, anchor) - anchor).square()).sum()
            for parameter, anchor, fisher in self._springs
        ]
        return dict(loss=self.weight / 2 * torch.stack(terms).sum()) if terms else {}

    def end_task(self, context: TaskContext) -> None:
        self.fisher.add_task(context)

    def forget(self, removal: Removal) -> None:
        self.fisher.forget(removal)

    def state_dict(self) -> dict[str, Any]:
        return self.fisher.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.fisher.load_state_dict(state)
