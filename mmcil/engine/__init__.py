"""The runner, the loop over tasks, and the files of a run. Start at ``loop.py``."""

import mmcil.compat  # noqa: F401  # isort: skip

from mmcil.engine.loop import TaskIncrementalLoop
from mmcil.engine.runner import IncrementalRunner

__all__ = ['IncrementalRunner', 'TaskIncrementalLoop']
