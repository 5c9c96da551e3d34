"""Doing the same work for many things at once."""

import resource
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

_M_ARENA_MAX = -8

Item = TypeVar("Item")
Result = TypeVar("Result")


def fit_address_space() -> None:
    """Under `ulimit -v`, keep threads from reserving what they never use.

    By default each reserves 8 MB for its stack, and the C library 64 MB for each of many heaps.
    """
    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        import ctypes

        threading.stack_size(2**20)
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def side_by_side(
    work: Callable[[Item], Result], items: Collection[Item], threads: int
) -> list[Result]:
    """Return the results in the order of the items. A single item needs no thread."""
    if len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def as_finished(
    work: Callable[[Item], Result], items: Collection[Item], threads: int
) -> Iterator[list[Result]]:
    """Yield all the results that have come in since the last yield, until none is left."""
    results: deque[Result] = deque()
    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(lambda item: results.append(work(item)), item) for item in items]
        for future in as_completed(running):
            future.result()
            if results:
                yield [results.popleft() for _ in range(len(results))]
