"""What the user sees while a run works: notices and progress bars, from rank 0."""

import sys
from collections.abc import Iterable, Iterator
from logging import FileHandler
from typing import TypeVar

from tqdm import tqdm

from mmcil.runtime.launch import is_first_rank

T = TypeVar('T')

_BAR = '{desc:<14}{percentage:3.0f}%|{bar:24}| {elapsed} spent, {remaining} left{postfix}'
_open_bars: list[tqdm] = []


class _LogBar(tqdm):
    """Writes whole lines, since a file cannot redraw one."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def show(text: str) -> None:
    if is_first_rank():
        tqdm.write(text)
        sys.stdout.flush()


def announce(text: str) -> None:
    """Show ``text``, and keep it in the run's log if one is open."""
    from mmengine.logging import MMLogger

    logger = MMLogger.get_current_instance()
    if any(isinstance(handler, FileHandler) for handler in logger.handlers):
        logger.info(text)
    show(text)


def warn(text: str) -> None:
    announce(f'Warning: {text}')


def track(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    """Iterate under a progress bar. In a log file, only slow phases draw, twice a minute."""
    terminal = sys.stderr.isatty()
    with (tqdm if terminal else _LogBar)(
        total=total,
        desc=description,
        bar_format=_BAR,
        disable=not is_first_rank(),
        leave=False,
        delay=0.5 if terminal else 30,
        mininterval=0.2 if terminal else 30,
        miniters=0,
        smoothing=0,
    ) as bar:
        _open_bars.append(bar)
        try:
            for done, item in enumerate(items, start=1):
                yield item
                bar.update(done - bar.n)
        finally:
            _open_bars[:] = [other for other in _open_bars if other is not bar]


def advance(share: float) -> None:
    """Move the open bar by a share of its current item."""
    if _open_bars:
        # A little short, so that rounding never carries the bar past its end.
        _open_bars[-1].update(0.999 * share)


def annotate(text: str) -> None:
    """Put ``text`` behind the open bar."""
    if _open_bars:
        _open_bars[-1].set_postfix_str(text, refresh=False)
