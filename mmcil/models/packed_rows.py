"""Lets a model drop its padding, and still say which sample each row belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_owners: ContextVar[Tensor | None] = ContextVar('owners', default=None)


@contextmanager
def packed_rows(owners: Tensor) -> Iterator[None]:
    """The layers called in the block take rows of the samples ``owners``, and not one a sample."""
    token = _owners.set(owners)
    try:
        yield
    finally:
        _owners.reset(token)


def current_owners() -> Tensor | None:
    return _owners.get()
