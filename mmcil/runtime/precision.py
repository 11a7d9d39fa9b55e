"""What ``--amp`` means on this machine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from mmcil.errors import require_choice
from mmcil.runtime.console import warn


@dataclass(frozen=True)
class Precision:
    """The number format in which training and condensing run the backbone."""

    device_type: str = 'cpu'
    dtype: torch.dtype = torch.float32

    @classmethod
    def from_optim_wrapper(cls, config: Mapping[str, Any]) -> 'Precision':
        """Read the stock ``AmpOptimWrapper`` settings, which MMAction2's ``--amp`` writes too."""
        device_type = 'cuda' if torch.cuda.is_available() else 'cpu'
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

    def grad_scaler(self) -> torch.amp.GradScaler:
        """Only float16 has a range so small that gradients need scaling.

        It starts low: a short optimisation cannot spare steps for the stock start to overflow.
        """
        enabled = self.dtype == torch.float16
        return torch.amp.GradScaler(self.device_type, init_scale=256, enabled=enabled)


def cpu_has_bfloat16() -> bool:
    if torch.backends.cpu.get_cpu_capability().startswith('AVX'):
        # oneDNN says yes to any AVX-512 processor, and then emulates.
        return torch.cpu._is_avx512_bf16_supported()
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
