"""`threading` and `concurrent.futures` for tasks of the simulated clock."""

import concurrent.futures as real
import threading
from collections import deque
from types import SimpleNamespace


class Semaphore:
    def __init__(self, clock, value=1):
        self._clock = clock
        self._free = value

    def acquire(self, blocking=True, timeout=None):
        timeout = None if timeout == -1 else timeout
        if self._free or (blocking and self._clock.wait(lambda: self._free, timeout)):
            self._free -= 1
            return True
        return False

    def release(self):
        self._free += 1

    def locked(self):
        return not self._free

    def __enter__(self):
        return self.acquire()

    def __exit__(self, *_):
        self.release()


class RLock(Semaphore):
    owner, depth = None, 0

    def acquire(self, blocking=True, timeout=None):
        if self.owner is not self._clock.current:
            if not super().acquire(blocking, timeout):
                return False
            self.owner = self._clock.current
        self.depth += 1
        return True

    def release(self):
        self.depth -= 1
        if not self.depth:
            self.owner = None
            super().release()


class Condition:
    def __init__(self, clock, lock=None):
        self._clock = clock
        self._lock = lock or RLock(clock)
        self._notices = 0

    def __enter__(self):
        return self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()

    def wait(self, timeout=None):
        seen, depth = self._notices, getattr(self._lock, "depth", 1)
        for _ in range(depth):
            self._lock.release()
        notified = self._clock.wait(lambda: self._notices != seen, timeout)
        for _ in range(depth):
            self._lock.acquire()
        return notified

    def wait_for(self, predicate, timeout=None):
        deadline = None if timeout is None else self._clock.time() + timeout
        while not (result := predicate()):
            if deadline is not None and self._clock.time() >= deadline:
                break
            self.wait(None if deadline is None else deadline - self._clock.time())
        return result

    def notify_all(self):
        self._notices += 1

    notify = notify_all


class Event:
    def __init__(self, clock):
        self._clock = clock
        self._is_set = False

    def is_set(self):
        return self._is_set

    def set(self):
        self._is_set = True

    def clear(self):
        self._is_set = False

    def wait(self, timeout=None):
        return self._clock.wait(self.is_set, timeout)


class Thread:
    def __init__(self, clock, target, args=(), kwargs=None, daemon=False, name=None):
        self._clock = clock
        self._work = lambda: target(*args, **kwargs or {})

    def start(self):
        self._task = self._clock.spawn(self._work, self._clock.current.process)

    def join(self, timeout=None):
        self._clock.wait(lambda: self._task.done, timeout)

    def is_alive(self):
        return not self._task.done


class Future(real.Future):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock
        # Cheaper than `done`, which takes a lock.
        self.ended = []
        self.add_done_callback(self.ended.append)

    def result(self, timeout=None):
        self._clock.wait(lambda: self.ended, timeout)
        return super().result(0)

    def exception(self, timeout=None):
        self._clock.wait(lambda: self.ended, timeout)
        return super().exception(0)


class ThreadPoolExecutor(real.Executor):
    def __init__(self, clock, max_workers=32):
        self._clock = clock
        self._most = max_workers
        self._workers = 0
        self._queue = deque()

    def submit(self, work, /, *args, **kwargs):
        future = Future(self._clock)
        self._queue.append((future, lambda: work(*args, **kwargs)))
        if self._workers < self._most:
            self._workers += 1
            self._clock.spawn(self._work, self._clock.current.process)
        return future

    def shutdown(self, wait=True, *, cancel_futures=False):
        for future, _ in self._queue if cancel_futures else ():
            future.cancel()
        # A killed process's generator may be collected after the simulation has ended.
        if wait and not self._clock.is_closed:
            self._clock.wait(lambda: not self._workers)

    def _work(self):
        while self._queue:
            future, work = self._queue.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)
        self._workers -= 1


def stand_ins(clock):
    """Return each real thing, with what takes its place. What is left out fails when it is used."""

    def bound(kind):
        return lambda *args, **options: kind(clock, *args, **options)

    def wait(futures, timeout=None, return_when=real.ALL_COMPLETED):
        enough = {real.ALL_COMPLETED: all, real.FIRST_COMPLETED: any}[return_when]
        futures = list(futures)
        clock.wait(lambda: not futures or enough(future.ended for future in futures), timeout)
        # Sets in an order that does not depend on where their members are in memory.
        done = dict.fromkeys(future for future in futures if future.ended)
        return done.keys(), dict.fromkeys(f for f in futures if f not in done).keys()

    def as_completed(futures):
        waiting = list(futures)
        while waiting:
            done, waiting = wait(waiting, return_when=real.FIRST_COMPLETED)
            yield from done

    kinds = (Semaphore, RLock, Condition, Event, Thread)
    simulated = {kind.__name__: bound(kind) for kind in kinds}
    return [
        (threading, SimpleNamespace(**simulated, Lock=bound(Semaphore), local=threading.local)),
        (real.ThreadPoolExecutor, bound(ThreadPoolExecutor)),
        (real.Future, bound(Future)),
        (real.wait, wait),
        (real.as_completed, as_completed),
    ]
