"""A hook that sends a real signal from within a phase of the run."""

import os
import pkgutil
import signal
import subprocess

from mmengine.hooks import Hook

from mmcil.registry import HOOKS


@HOOKS.register_module()
class SignalAtCall(Hook):
    """Before the ``number``-th call of ``target``, on the last rank or on ``rank``.

    With ``group``, the rank's loader workers get the signal too, as they do from a cluster.
    """

    def __init__(self, target, number, name='SIGKILL', rank=None, group=False):
        self.target, self.left, self.rank = target, number, rank
        self.signal, self.group = signal.Signals[name], group

    def before_run(self, runner):
        if runner.rank != (runner.world_size - 1 if self.rank is None else self.rank):
            return
        owner, _, name = self.target.rpartition('.')
        owner = pkgutil.resolve_name(owner)
        original = getattr(owner, name)
        if self.group and os.getpgrp() != os.getpid():
            os.setpgrp()

        def signalling(*args, **kwargs):
            self.left -= 1
            if self.left == 0:
                command = f'kill -{self.signal.value} {"-" * self.group}{os.getpid()}'
                subprocess.run(['bash', '-c', command], start_new_session=True, check=True)
            return original(*args, **kwargs)

        setattr(owner, name, signalling)
