"""Stops a run that would carry on without the machine's GPUs, or fail on their first kernel."""

import os
import re
from glob import glob

import torch

from mmcil.errors import UserError

_ON_THE_CPU = "To run on the CPU, set CUDA_VISIBLE_DEVICES=''."
# CUDA 12.6 is the last whose builds of PyTorch have kernels for the V100, and suit driver 525 on.
_OLDER_BUILD = (
    'pip install --force-reinstall torch torchvision --index-url '
    'https://download.pytorch.org/whl/cu126'
)


def require_usable_gpus() -> None:
    if os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1') or not _device_files():
        return
    if torch.version.cuda is None:
        raise UserError(
            'This machine has a GPU, and its PyTorch is built for the CPU alone. Install a CUDA '
            f'build: pip install --force-reinstall torch torchvision. {_ON_THE_CPU}'
        )
    if not torch.cuda.is_available():
        # A scheduler may leave the files of GPUs that it has not given to this job.
        if torch.cuda.device_count():
            raise UserError(
                f"PyTorch's build for CUDA {torch.version.cuda} cannot use this machine's GPUs, "
                'most likely since their driver is too old. Update the driver, or install an '
                f'older build: {_OLDER_BUILD}. {_ON_THE_CPU}'
            )
        return
    built = [
        int(number) for one in torch.cuda.get_arch_list() for number in re.findall(r'\d+', one)
    ]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built, default=0):
        raise UserError(
            f"PyTorch's build for CUDA {torch.version.cuda} has no kernels for the "
            f'{torch.cuda.get_device_name()}. Install an older build: {_OLDER_BUILD}. {_ON_THE_CPU}'
        )


def _device_files() -> list[str]:
    return glob('/dev/nvidia[0-9]*')
