"""torchrun, without its own traceback after a rank has said what went wrong."""

import logging
import signal
import sys

from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.run import main

# It reports each signal that it sends, which pushes the cause off the screen.
logging.getLogger('torch.distributed.elastic.multiprocessing.api').setLevel(logging.CRITICAL)

try:
    main()
except ChildFailedError as error:
    rank, failure = error.get_first_failure()
    code = failure.exitcode
    cause = f'was killed ({signal.strsignal(-code)})' if code < 0 else 'failed'
    sys.exit(f'Rank {rank} {cause}, so all ranks were stopped.')
except SignalException as error:
    sys.exit(128 + error.sigval)
