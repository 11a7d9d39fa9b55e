"""SIGTERM, which a cluster sends some seconds before it kills a job."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from mmengine.device import get_device
from mmengine.dist import is_distributed, is_main_process

from mmcil.runtime.ranks import sum_over_ranks


@dataclass
class Termination:
    """A request to end, which waits until the run has saved."""

    _has_come: bool = False

    def is_requested(self) -> bool:
        """Of any rank. All must ask together."""
        if not is_distributed():
            return self._has_come
        asked = bool(sum_over_ranks(torch.tensor(int(self._has_come), device=get_device())))
        self._has_come |= asked
        return asked


@contextmanager
def postponed_termination() -> Iterator[Termination]:
    """SIGTERM ends the process only after the block. A program's own handler is left alone."""
    termination = Termination()
    is_ours = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    )
    if is_ours:
        signal.signal(signal.SIGTERM, lambda *_: setattr(termination, '_has_come', True))
    try:
        yield termination
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if termination._has_come:
        if is_main_process():
            print('\nTerminated. The run is saved: continue it with --resume.', file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)


def obey_parent_alone() -> None:
    """For a loader's worker: a whole job gets the signal, and its death would spoil the saving."""
    # macOS cannot tell who sent a signal.
    if hasattr(signal, 'sigwaitinfo'):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_wait_for_parent, args=[os.getppid()], daemon=True).start()


def _wait_for_parent(parent: int) -> None:
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent:
        pass
    os._exit(0)
