"""Class-incremental learning for video, on MMEngine and MMAction2.

Importing this package is cheap. ``mmcil.plugins`` registers the parts, and
``mmcil.apis`` runs them.
"""

import sys
from importlib import import_module

from mmcil.moved_modules import MovedModules

__version__ = '0.2.0'

sys.meta_path.insert(0, MovedModules())


def __getattr__(name: str) -> object:
    # Before a scope is set, MMEngine's root registry cannot see its grandchildren,
    # and reads `runner_type = 'mmcil.IncrementalRunner'` as an attribute of this module.
    if name == 'IncrementalRunner':
        return import_module('mmcil.engine.runner').IncrementalRunner
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
