"""The lock on the emulator's state, and everything that happens later or outside it."""

import heapq
import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)
Action = Callable[[], object]


class Clock:
    def __init__(self) -> None:
        self.stopped = False
        self.crashes: list[Exception] = []
        # Tried at the end of every transaction, until they return True.
        self.retries: list[Callable[[], bool]] = []
        self._lock = threading.RLock()
        self._progress = threading.Condition(self._lock)
        self._rescheduled = threading.Condition(self._lock)
        self._timers: list[tuple[float, int, Action]] = []
        self._order = itertools.count()
        self._callbacks: deque[Action] = deque()
        self._callbacks_ever = 0
        self._delivering = threading.RLock()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the state; afterwards run the callbacks that the change gave rise to."""
        with self._lock:
            before = self._callbacks_ever
            yield
            self.retries = [retry for retry in self.retries if not retry()]
            called_for = self._callbacks_ever != before
        if called_for:
            # One at a time, so that a VM's stop never overtakes its start.
            with self._delivering:
                while self._callbacks:
                    self._guarded(self._callbacks.popleft())

    def outside_lock(self, callback: Action) -> None:
        self._callbacks.append(callback)
        self._callbacks_ever += 1

    def after(self, seconds: float, action: Action) -> None:
        if seconds <= 0:
            action()
            return
        timer = (time.monotonic() + seconds, next(self._order), action)
        heapq.heappush(self._timers, timer)
        if self._timers[0] is timer:
            self._rescheduled.notify()

    def wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        """Let go of the state until timers have made the condition true."""
        self._progress.wait_for(lambda: self.stopped or condition(), seconds)

    def run(self) -> None:
        while True:
            with self._lock:
                if self.stopped:
                    return
                self._rescheduled.wait(
                    self._timers[0][0] - time.monotonic() if self._timers else None
                )
            with self.transaction():
                while self._timers and self._timers[0][0] <= time.monotonic():
                    self._guarded(heapq.heappop(self._timers)[2])
                self._progress.notify_all()

    def stop(self) -> None:
        with self._lock:
            self.stopped = True
            self._rescheduled.notify()
            self._progress.notify_all()

    def report_crash(self, error: Exception) -> None:
        log.error("The emulator or one of its callbacks failed", exc_info=error)
        self.crashes.append(error)

    def _guarded(self, action: Action) -> None:
        try:
            action()
        except Exception as error:
            self.report_crash(error)
