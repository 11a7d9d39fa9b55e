"""A finished base task from elsewhere, for ``--base-from``."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from mmcil.engine.checkpoints.format import as_checkpoint
from mmcil.errors import UserError
from mmcil.runtime.run_folder import RunFolder
from mmcil.runtime.tensor_files import read_tensor_file, weights_in


@dataclass(frozen=True)
class BaseTask:
    path: Path
    classes: list[str]
    weights: dict[str, Tensor]
    model: dict[str, Any] | None = None  # Its config, where the checkpoint has one.


def read_base_task(path: Path, data_classes: Sequence[str]) -> BaseTask:
    """Read our ``task_0.pth``, a run folder that has one, or a checkpoint of MMAction2's.

    The last names no classes. Its outputs are taken as the data's first labels.
    """
    if path.is_dir():
        path = RunFolder(path).task_checkpoint(0)
    content = read_tensor_file(path)
    weights = weights_in(content, path)
    if ours := as_checkpoint(content, path):
        if len(ours['tasks']) != 1 or ours['progress'] is not None:
            raise UserError(f'--base-from takes a finished base task, task_0.pth, and not {path}.')
        return BaseTask(path, ours['tasks'][0], weights, ours['config']['model'])
    outputs = len(weights.get('cls_head.fc_cls.weight', ()))
    if not 0 < outputs <= len(data_classes):
        raise UserError(
            f'{path} classifies {outputs} classes, so it is no base task for data with '
            f'{len(data_classes)}. To start from its backbone, set `model.backbone.pretrained`.'
        )
    return BaseTask(path, list(data_classes[:outputs]), weights)
