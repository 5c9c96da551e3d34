"""The time, as the whole program sees it. A simulation injects a clock of its own with `use`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Clock(Protocol):
    """The standard `time` module is one."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


_current: Clock = time


def now() -> float:
    return _current.time()


def monotonic() -> float:
    return _current.monotonic()


def sleep(seconds: float) -> None:
    _current.sleep(seconds)


@contextmanager
def use(clock: Clock) -> Iterator[None]:
    global _current
    before, _current = _current, clock
    try:
        yield
    finally:
        _current = before
