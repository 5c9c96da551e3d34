"""Simulated time. Tasks take turns on one thread, and time moves only when all of them wait.

So a run depends on its seed alone, and never on how busy the machine is.
"""

import math
from collections import deque

from greenlet import GreenletExit, getcurrent, greenlet

# A Monday, at midnight UTC.
EPOCH = 1_799_020_800.0


class Stuck(BaseException):
    """Nothing is left that could end a wait. No `except Exception` in the program may hide it."""


class Task:
    """What a thread is to the program. Those that it starts belong to the same `process`."""

    def __init__(self, runner, process):
        self.runner = runner
        self.process = process
        self.done = False
        self.is_ready = _always
        self.deadline = math.inf


def _always():
    return True


def _never():
    return False


class Clock:
    """The test is a task too. Only while it waits do the others run."""

    def __init__(self):
        self._now = EPOCH
        self._test = self.current = Task(getcurrent(), None)
        self._waiting = deque()
        self._killed = []
        self._crash = None
        self.is_closed = False

    def time(self):
        return self._now

    def monotonic(self):
        return self._now

    def sleep(self, seconds):
        self.wait(_never, seconds)

    def spawn(self, work, process=None):
        """Start `work` when its turn comes. If it raises, so does the test's own wait."""

        def run(*_):
            try:
                work()
            except GreenletExit:
                raise
            except BaseException as error:
                self._crash = self._crash or error
            finally:
                task.done = True

        task = Task(greenlet(run, parent=self._test.runner), process)
        self._waiting.append(task)
        return task

    def later(self, seconds, action):
        moment = self._now + seconds
        self.spawn(lambda: (self.sleep(moment - self._now), action()))

    def wait(self, condition, timeout=None):
        """Let others run until the condition holds, and return whether it does.

        The condition is tried after every step of every task. It must not itself wait.
        """
        if self.is_closed:
            raise GreenletExit
        if condition():
            return True
        task = self.current
        task.is_ready = condition
        task.deadline = math.inf if timeout is None else self._now + max(timeout, 0)
        self._waiting.append(task)
        if task is self._test:
            self._run_others()
        else:
            self._test.runner.switch()
        return bool(condition())

    def kill(self, process):
        """Stop a process's tasks where they are. None of their `finally` clauses runs."""
        victims = [task for task in self._waiting if task.process is process]
        for task in victims:
            self._waiting.remove(task)
        self._killed += victims

    def end_current(self):
        """Never come back to the task that calls this."""
        self._killed.append(self.current)
        self._test.runner.switch()

    def close(self):
        """Unwind every task. One that tries to wait while it cleans up is interrupted again."""
        self.is_closed = True
        for task in [*self._waiting, *self._killed]:
            if task is not self._test and task.runner:
                task.runner.throw()
        self._waiting.clear()

    def _run_others(self):
        try:
            while (task := self._next()) is not self._test:
                self.current = task
                task.runner.switch()
                if self._crash:
                    crash, self._crash = self._crash, None
                    raise crash
        finally:
            self.current = self._test
            if self._test in self._waiting:
                self._waiting.remove(self._test)

    def _next(self):
        while True:
            for task in self._waiting:
                if task.deadline <= self._now or task.is_ready():
                    self._waiting.remove(task)
                    return task
            soonest = min(task.deadline for task in self._waiting)
            if soonest == math.inf:
                raise Stuck("Every task waits for another, and none for a time.")
            self._now = soonest
