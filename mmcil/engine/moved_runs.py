"""Finds a run's data after the folder that holds both has been moved."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# The config keys that a run stores as absolute paths.
_PATH_KEYS = ('data_root', 'class_names', 'glove')


def relocated(config: Any, was: str | None, now: Path) -> Any:
    """``config``, where each path that is gone is looked for as far from the run as it was.

    Args:
        config: A checkpoint's, or a part of it.
        was: The run's folder when the checkpoint was saved.
        now: The checkpoint's folder.
    """
    if isinstance(config, list | tuple):
        return type(config)(relocated(one, was, now) for one in config)
    if not isinstance(config, Mapping) or was is None:
        return config
    return {
        key: _moved(value, was, now) if key in _PATH_KEYS else relocated(value, was, now)
        for key, value in config.items()
    }


def _moved(path: Any, was: str, now: Path) -> Any:
    if not isinstance(path, str) or not os.path.isabs(path) or os.path.exists(path):
        return path
    moved = os.path.normpath(now / os.path.relpath(path, was))
    return moved if os.path.exists(moved) else path
