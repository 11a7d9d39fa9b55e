"""What can be known of this process without importing PyTorch."""

import os
import sys
from importlib.util import find_spec


def is_first_rank() -> bool:
    """Also where there is no group."""
    group = sys.modules.get('torch.distributed')
    if group is not None and group.is_available() and group.is_initialized():
        return group.get_rank() == 0
    return os.environ.get('RANK', '0') == '0'


def with_pytorch() -> bool:
    """An installation for exported models has none."""
    return find_spec('torch') is not None
