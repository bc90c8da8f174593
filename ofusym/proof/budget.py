"""The time budget. Every long loop calls `tick`, so it needs no signals and holds in any thread."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from time import monotonic

from numpy.linalg import LinAlgError

_deadline = ContextVar("deadline", default=math.inf)


class GaveUp(Exception):
    """The work was abandoned; the message says why."""


class OutOfTime(GaveUp):
    def __init__(self) -> None:
        super().__init__("the time ran out; raise --timeout")


class TooLarge(GaveUp):
    def __init__(self) -> None:
        super().__init__("the expressions are too large to work with exactly")


def tick() -> None:
    if monotonic() > _deadline.get():
        raise OutOfTime


@contextmanager
def within(seconds: float) -> Iterator[None]:
    token = _deadline.set(monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


@contextmanager
def share(fraction: float) -> Iterator[None]:
    """Allow a fraction of the time that is left. Every way of running out ends in `GaveUp`."""
    try:
        with within(fraction * (_deadline.get() - monotonic())):
            yield
    except RecursionError:
        raise TooLarge from None
    except (LinAlgError, OverflowError):
        raise GaveUp("the numbers are too far apart in size for the search that guides a proof") from None


@contextmanager
def optional() -> Iterator[None]:
    """Work that only adds to an answer: abandoning it must not lose the answer."""
    with suppress(GaveUp), share(0.5):
        yield
