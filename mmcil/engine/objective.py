"""The losses of one batch: the model's own, and the distillers'."""

from collections.abc import Collection, Mapping
from copy import deepcopy

import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmcil.distillers import Distiller
from mmcil.models.layer_outputs import read_layers
from mmcil.runtime.precision import Precision
from mmcil.structures import Batch, Step, Task


class Objective:
    """What a task minimises. Make it before the model grows: it copies the teacher then.

    The teacher lives here, outside the module tree, so no optimizer, DDP wrapper or
    checkpoint ever sees it.
    """

    def __init__(
        self,
        model: BaseModel,
        distillers: Mapping[str, Distiller],
        task: Task,
        precision: Precision,
    ) -> None:
        self._model = model
        self._distillers = distillers
        self._task = task
        self._precision = precision
        self._layers = {layer for distiller in distillers.values() for layer in distiller.layers}
        self._teacher = None
        if self._layers and task.old_classes:
            self._teacher = deepcopy(model).eval().requires_grad_(False)

    def losses(self, wrapped_model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Run a preprocessed batch through the model, or through its DDP wrapper."""
        size = len(batch['data_samples'])
        with self._precision.autocast(), read_layers(self._model, self._layers, size) as student:
            losses = wrapped_model(**batch, mode='loss')

        exemplars = [row for row, sample in enumerate(batch['data_samples']) if sample.from_memory]
        rows = dict(all=list(range(size)), memory=exemplars)
        active = {key: one for key, one in self._distillers.items() if rows[one.samples]}
        # The teacher sees only the samples that some distiller asks for.
        taught = sorted({row for one in active.values() if one.layers for row in rows[one.samples]})
        teacher = self._teach(batch, taught)

        for key, distiller in active.items():
            own = rows[distiller.samples]
            places = [place for place, row in enumerate(taught) if row in own]
            step = Step(
                model=self._model,
                student=_pick(student, distiller.layers, own),
                teacher=None if teacher is None else _pick(teacher, distiller.layers, places),
                batch=_cut(batch, own),
                task=self._task,
            )
            with torch.autocast(self._precision.device_type, enabled=False):
                name = key.removeprefix('distillers.')
                losses.update({f'{name}.{term}': value for term, value in distiller(step).items()})
        return losses

    @torch.no_grad()
    def _teach(self, batch: Batch, rows: list[int]) -> dict[str, Tensor] | None:
        if not self._task.old_classes:
            return None
        if self._teacher is None or not rows:
            return {}
        # It must stop before its own loss, which cannot take the labels of new classes.
        reading = read_layers(self._teacher, self._layers, len(rows), stop_early=True)
        with self._precision.autocast(), reading as outputs:
            self._teacher(**_cut(batch, rows), mode='loss')
        return outputs


def _rows(tensor: Tensor, rows: list[int]) -> Tensor:
    return tensor if len(rows) == len(tensor) else tensor[rows]


def _pick(
    outputs: Mapping[str, Tensor], layers: Collection[str], rows: list[int]
) -> dict[str, Tensor]:
    return {layer: _rows(outputs[layer], rows).float() for layer in layers}


def _cut(batch: Batch, rows: list[int]) -> Batch:
    data_samples = [batch['data_samples'][row] for row in rows]
    return dict(inputs=_rows(batch['inputs'], rows), data_samples=data_samples)
