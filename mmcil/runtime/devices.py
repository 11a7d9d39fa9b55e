"""The choice of a device, whether the GPUs can be used, and the number format of a device."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from glob import glob
from typing import Any, ParamSpec, TypeVar

import torch
from mmengine.device import get_device
from mmengine.device import utils as mmengine_devices

from mmcil.errors import UserError, require_choice
from mmcil.runtime.console import warn
from mmcil.runtime.launch import require_device_name

P = ParamSpec('P')
T = TypeVar('T')

ON_THE_CPU = 'To run on the CPU, add --device cpu.'
# CUDA 12.6 is the last whose builds of PyTorch have kernels for the V100, and suit driver 525 on.
_OLDER_BUILD = (
    'pip install --force-reinstall torch torchvision --index-url '
    'https://download.pytorch.org/whl/cu126'
)
_NEWER_BUILD = 'Install a newer build: pip install --upgrade torch torchvision'
_chosen: ContextVar[str | None] = ContextVar('chosen', default=None)

# MMEngine would take Apple's GPU, which has no float64.
if get_device() == 'mps':
    mmengine_devices.DEVICE = 'cpu'


def choose_device(name: str | None = None) -> torch.device:
    """By default the present GPU, if there is one. It has its number, so it holds in any thread."""
    require_device_name(name)
    if name == 'cpu' or (name is None and _chosen.get() == 'cpu'):
        return torch.device('cpu')
    _require_usable_gpus()
    if name is None and not torch.cuda.is_available():
        return torch.device('cpu')
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    number = name.partition(':')[2] if name else ''
    if int(number or 0) >= count:
        raise UserError(f'There is no {name}, since PyTorch sees {count} GPU(s). {ON_THE_CPU}')
    return torch.device('cuda', int(number) if number else torch.cuda.current_device())


@contextmanager
def on_device(name: str | None) -> Iterator[None]:
    """In the block, MMEngine and mmcil take this device. None leaves the choice as it is."""
    if name is None:
        yield
        return
    if ':' in str(name) and 'RANK' in os.environ:
        raise UserError('Each rank takes its own GPU. Choose them with CUDA_VISIBLE_DEVICES.')
    device, before = choose_device(name), get_device()
    token, mmengine_devices.DEVICE = _chosen.set(name), device.type
    try:
        # A number below 0 leaves the present GPU.
        with torch.cuda.device(device if ':' in name else -1):
            yield
    finally:
        mmengine_devices.DEVICE = before
        _chosen.reset(token)


def on_its_device(command: Callable[P, T]) -> Callable[P, T]:
    """Runs a command on the device that its keyword ``device`` names."""

    @wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with on_device(kwargs.get('device')):  # type: ignore[arg-type]
            return command(*args, **kwargs)

    return run


def uses_gpu() -> bool:
    return _chosen.get() != 'cpu' and torch.cuda.is_available()


def _require_usable_gpus() -> None:
    if os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1') or not _device_files():
        return
    if torch.version.cuda is None:
        raise UserError(
            'This machine has a GPU, and its PyTorch is built for the CPU alone. Install a CUDA '
            f'build: pip install --force-reinstall torch torchvision. {ON_THE_CPU}'
        )
    if not torch.cuda.is_available():
        # A scheduler may leave the files of GPUs that it has not given to this job.
        if torch.cuda.device_count():
            raise UserError(
                f"PyTorch's build for CUDA {torch.version.cuda} cannot use this machine's GPUs, "
                'most likely since their driver is too old. Update the driver, or install an '
                f'older build: {_OLDER_BUILD}. {ON_THE_CPU}'
            )
        return
    major, minor = torch.cuda.get_device_capability()
    built = re.findall(r'(sm|compute)_(\d+)(\d)', ' '.join(torch.cuda.get_arch_list()))
    older = [
        (kind, int(first))
        for kind, first, last in built
        if (int(first), int(last)) <= (major, minor)
    ]
    # Machine code serves its own generation alone, and `compute` all later ones too.
    if built and not any(kind == 'compute' or first == major for kind, first in older):
        cure = _NEWER_BUILD if older else f'Install an older build: {_OLDER_BUILD}'
        raise UserError(
            f"PyTorch's build for CUDA {torch.version.cuda} has no kernels for the "
            f'{torch.cuda.get_device_name()}. {cure}. {ON_THE_CPU}'
        )


def _device_files() -> list[str]:
    """Under WSL there is only the driver's library."""
    return glob('/dev/nvidia[0-9]*') + glob('/usr/lib/wsl/lib/libcuda.so*')


@dataclass(frozen=True)
class Precision:
    """The number format in which training and condensing run the backbone."""

    device_type: str = 'cpu'
    dtype: torch.dtype = torch.float32

    @classmethod
    def from_optim_wrapper(cls, config: Mapping[str, Any]) -> 'Precision':
        """Read the stock ``AmpOptimWrapper`` settings, which MMAction2's ``--amp`` writes too."""
        device_type = 'cuda' if uses_gpu() else 'cpu'
        if config.get('type') != 'AmpOptimWrapper':
            return cls(device_type)
        name = config.get('dtype')
        if device_type == 'cuda':
            require_choice('dtype', name, None, 'float16', 'bfloat16')
            return cls(device_type, getattr(torch, name or 'float16'))
        require_choice('dtype', name, None, 'bfloat16')
        if name is None and not cpu_has_bfloat16():
            warn(
                'this processor has no bfloat16 instructions, and emulating them is many times '
                'slower than float32, so --amp runs in float32. '
                '`optim_wrapper.dtype=bfloat16` forces the emulation.'
            )
            return cls(device_type)
        return cls(device_type, torch.bfloat16)

    @property
    def name(self) -> str:
        return str(self.dtype).removeprefix('torch.')

    def autocast(self) -> torch.autocast:
        if self.dtype == torch.float32:
            return torch.autocast(self.device_type, enabled=False)
        return torch.autocast(self.device_type, self.dtype)


def fastest_format(device: torch.device) -> torch.dtype:
    """For the products of a frozen transformer. Of a GPU's two, float16 is the more exact."""
    if device.type == 'cuda':
        return torch.float16
    return torch.bfloat16 if cpu_has_bfloat16() else torch.float32


def cpu_has_bfloat16() -> bool:
    if torch.backends.cpu.get_cpu_capability().startswith('AVX'):
        # oneDNN says yes to any AVX-512 processor, and then emulates.
        return torch.cpu._is_avx512_bf16_supported()
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
