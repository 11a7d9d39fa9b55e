from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from mmcil.structures.sample import Batch
from mmcil.structures.task import Task


@dataclass(frozen=True)
class Step:
    """One training iteration, cut down to the samples that a distiller asked for.

    Attributes:
        model: The student.
        student: Its outputs by layer name, each float32 ``[N, T, C, H, W]``, or what the
            distiller's ``summarize`` made of them.
        teacher: The same of the previous task's model. None in the base task.
        batch: The samples, after the data preprocessor.
        task: The task in training.
    """

    model: nn.Module
    student: Mapping[str, Tensor]
    teacher: Mapping[str, Tensor] | None
    batch: Batch
    task: Task

    @property
    def tensors(self) -> list[dict[str, Tensor]]:
        """For each sample, what the memory stores with it, on the device. A video has nothing."""
        device = self.model.data_preprocessor.device
        return [
            {name: tensor.to(device) for name, tensor in sample.get('tensors', {}).items()}
            for sample in self.batch['data_samples']
        ]
