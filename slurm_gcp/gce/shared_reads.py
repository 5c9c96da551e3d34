"""One read of the cloud for all the threads that were waiting to make it."""

import threading
import time
from collections.abc import Callable, Hashable

from slurm_gcp.model.cloud import Listing


class SharedReads:
    """Nobody is given a listing that began before they asked, so none is staler than their own."""

    def __init__(self) -> None:
        self._turns: dict[Hashable, threading.Lock] = {}
        self._latest: dict[Hashable, tuple[int, Listing]] = {}

    def get(self, key: Hashable, read: Callable[[], Listing]) -> Listing:
        asked = time.monotonic_ns()
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._latest or self._latest[key][0] <= asked:
                self._latest.pop(key, None)  # Or two large listings would be in memory.
                self._latest[key] = time.monotonic_ns(), read()
            return self._latest[key][1]
