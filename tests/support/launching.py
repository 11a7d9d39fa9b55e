"""Runs the scripts in tools/ as a user would."""

import os
import signal
import subprocess
import sys

from tests.support.runs import REPOSITORY


def start(*arguments, **variables):
    environment = dict(os.environ, PYTHON=sys.executable, OMP_NUM_THREADS='1')
    environment.update(PYTHONPATH=str(REPOSITORY), **variables)
    return subprocess.Popen(
        list(map(str, arguments)),
        cwd=REPOSITORY,
        env=environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def finish(process, succeeds=True):
    try:
        output, _ = process.communicate(timeout=900)
    except subprocess.TimeoutExpired:
        # torchrun passes this on to its ranks.
        process.send_signal(signal.SIGTERM)
        raise
    assert (process.returncode == 0) == succeeds, output
    return output


def run(*arguments, succeeds=True, **variables):
    return finish(start(*arguments, **variables), succeeds)
