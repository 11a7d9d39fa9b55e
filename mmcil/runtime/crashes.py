"""Names the file on which native code, such as a decoder, takes the process down."""

import faulthandler
from collections.abc import Callable
from typing import TypeVar

T = TypeVar('T')


def report_crashes() -> None:
    """Print the stack on a fatal signal. PyTorch replaces the handlers in each worker."""
    faulthandler.disable()
    faulthandler.enable(file=2)


def named_on_crash(path: str, work: Callable[[], T]) -> T:
    """After a crash no Python runs, and only the stack is printed. So ``path`` goes on it."""
    if not faulthandler.is_enabled():
        report_crashes()

    def frame() -> T:
        return work()

    frame.__code__ = frame.__code__.replace(co_name=f'loading {path!a}')
    return frame()
