"""The losses of one batch: the model's own, and the distillers'."""

from collections.abc import Mapping

import torch
from mmengine.model import BaseModel
from torch import Tensor, nn

from mmcil.distillers.base import Distiller
from mmcil.engine.teacher import Teacher
from mmcil.models.layer_outputs import read_layers
from mmcil.runtime.precision import Precision
from mmcil.structures import Batch, Step, Task
from mmcil.structures.sample import batch_rows, tensor_rows


class Objective:
    """What a task minimises. Make it before the model grows: it copies the teacher then.

    Attributes:
        teacher: None in the base task.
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
        self.teacher = Teacher(model, distillers, precision) if task.old_classes else None

    def losses(self, wrapped_model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        """Run a preprocessed batch through the model, or through its DDP wrapper."""
        size = len(batch['data_samples'])
        with self._precision.autocast(), read_layers(self._model, self._layers, size) as outputs:
            losses = wrapped_model(**batch, mode='loss')

        exemplars = [row for row, sample in enumerate(batch['data_samples']) if sample.from_memory]
        kinds = dict(all=list(range(size)), memory=exemplars)
        rows = {key: kinds[one.samples] for key, one in self._distillers.items()}
        rows = {key: own for key, own in rows.items() if own}
        taught = None if self.teacher is None else self.teacher(batch, rows)

        with torch.autocast(self._precision.device_type, enabled=False):
            for key, own in rows.items():
                distiller, name = self._distillers[key], key.removeprefix('distillers.')
                read = {one: tensor_rows(outputs[one], own).float() for one in distiller.layers}
                step = Step(
                    model=self._model,
                    student=distiller.summarize(read),
                    teacher=None if taught is None else taught[key],
                    batch=batch_rows(batch, own),
                    task=self._task,
                )
                losses.update({f'{name}.{term}': value for term, value in distiller(step).items()})
        return losses
