"""Says in plain words what libraries report of a dead process, a full disk or a closed pipe."""

import errno
import logging
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mmcil.errors import UserError

_OF_A_LOST_RANK = ('by peer', 'Broken pipe', 'Timed out waiting', 'remote process exited')


@contextmanager
def failures_explained() -> Iterator[None]:
    # Or a full disk brings a traceback for each line of the log.
    logging.raiseExceptions = False
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(f'{error.strerror}. Make room, and continue with --resume.') from error
    except RuntimeError as error:
        # PyTorch has no types for these, and raises a worker's wherever the signal finds it.
        text = ' '.join(str(error).split())
        if text.startswith('DataLoader worker'):
            raise UserError(
                f'{text.split(". ")[0].rstrip(".")}. If a video is named above, it crashed or '
                'hung the decoder: `mmcil check` finds such. Otherwise memory has likely run out.'
            ) from error
        if any(sign in text for sign in _OF_A_LOST_RANK):
            raise UserError(
                'Another rank has ended, or does not answer. Its output may say why. '
                'Saved checkpoints are intact: continue with --resume.'
            ) from error
        raise


def output_is_closed() -> bool:
    """Whether the program that read our standard output has ended."""
    watcher = select.poll()
    watcher.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return bool(watcher.poll(0))
