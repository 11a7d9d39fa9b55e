"""Runs a command in real processes that are forked from this one, and so start in no time.

Nothing watches over them, as with ranks on several nodes.
"""

import multiprocessing
import os
import socket
import sys
import tempfile
from types import SimpleNamespace
from typing import NamedTuple

from mmcil.cli import main as cli


class Ended(NamedTuple):
    codes: list[int]  # By rank. A signal's number is negative.
    output: str


def free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return str(probe.getsockname()[1])


def run_forked(ranks, *arguments):
    group = dict(WORLD_SIZE=str(ranks), MASTER_ADDR='127.0.0.1', MASTER_PORT=free_port())

    def as_rank(rank):
        if ranks > 1:
            os.environ.update(group, RANK=str(rank), GLOO_SOCKET_IFNAME='lo')
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        sys.stdout = sys.stderr = log
        # No rank need wait for another to speak first.
        cli.time = SimpleNamespace(sleep=lambda seconds: None)
        sys.exit(cli.main(list(map(str, arguments))))

    with tempfile.TemporaryFile('a+', buffering=1) as log:
        fork = multiprocessing.get_context('fork')
        processes = [fork.Process(target=as_rank, args=[rank]) for rank in range(ranks)]
        try:
            for process in processes:
                process.start()
            for process in processes:
                process.join(timeout=300)
            log.seek(0)
            return Ended([process.exitcode for process in processes], log.read())
        finally:
            for process in processes:
                process.kill()
