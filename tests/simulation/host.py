"""The controller's operating system: processes that can be killed, their locks and their output."""

import fcntl
import importlib
import io
import logging
import os
import pkgutil
import random
import sqlite3
import sys
import time
from contextlib import suppress
from functools import cache

import slurm_gcp
from tests.harness import Result
from tests.simulation import threads

KILLED = -9


class Process:
    """One run of a hook or of `slurm-gcp`."""

    def __init__(self, clock, argv, name):
        self._clock = clock
        self.argv = argv
        self.command = argv[0]
        self.name = name
        self.status = None
        self.stdin, self.stdout, self.stderr = io.StringIO(), io.StringIO(), io.StringIO()
        self.locks = set()
        self.connections = []

    def wait(self):
        self._clock.wait(lambda: self.status is not None)
        return Result(self.status, self.stdout.getvalue(), self.stderr.getvalue())

    def kill(self):
        """As `kill -9`: nothing is cleaned up but locks and unfinished transactions."""
        if self.status is None:
            self.end(KILLED)
            if self._clock.current.process is self:
                self._clock.end_current()

    def end(self, status):
        self.status = status
        self._clock.kill(self)
        for descriptor in self.locks:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        for connection in self.connections:
            connection.close()


class Replacing:
    """A module, with some of its names replaced."""

    def __init__(self, module, **names):
        vars(self).update(vars(module), **names)


class _Stream:
    """The standard stream of whichever process is running."""

    def __init__(self, clock, name):
        self._clock, self._name, self._outer = clock, name, getattr(sys, name)

    def __getattr__(self, attribute):
        process = self._clock.current.process
        return getattr(getattr(process, self._name) if process else self._outer, attribute)


class _Log(logging.Handler):
    def __init__(self, clock, tell):
        super().__init__()
        self._clock, self._tell = clock, tell

    def emit(self, record):
        process, text = self._clock.current.process, self.format(record)
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        self._tell(process.name if process else "emulator", prefix + text)
        if process:
            process.stderr.write(f"{prefix}{text}\n")


def install(clock, patch, seed, tell):
    """Give the program's modules, and no others, the simulated time, threads and locks."""
    chance = random.Random(seed)
    draws = ("choice", "randint", "random", "sample", "shuffle", "uniform")
    times = {name: getattr(clock, name) for name in ("time", "monotonic", "sleep")}
    replacements = [
        *threads.stand_ins(clock),
        (time, Replacing(time, **times)),
        (random, Replacing(random, **{name: getattr(chance, name) for name in draws})),
        (fcntl, Replacing(fcntl, flock=lambda *args: _flock(clock, *args))),
        (os, Replacing(os, close=lambda number: _close(clock, number), urandom=chance.randbytes)),
        (sqlite3, Replacing(sqlite3, connect=_connector(clock))),
    ]
    by_identity = {id(real): stand_in for real, stand_in in replacements}
    for module in _modules():
        for name, value in list(vars(module).items()):
            if id(value) in by_identity:
                patch.setattr(module, name, by_identity[id(value)])
    ours = logging.getLogger("slurm_gcp")
    patch.setattr(ours, "handlers", [_Log(clock, tell)])
    patch.setattr(ours, "propagate", False)


def redirect_streams(clock, patch):
    """pytest swaps the streams between a test's phases, so this is done for each process anew."""
    for name in ("stdin", "stdout", "stderr"):
        if not isinstance(getattr(sys, name), _Stream):
            patch.setattr(sys, name, _Stream(clock, name))


@cache
def _modules():
    names = [module.name for module in pkgutil.walk_packages(slurm_gcp.__path__, "slurm_gcp.")]
    # The clock is injected, and the private cluster's own processes are real.
    return [
        importlib.import_module(name)
        for name in names
        if name != "slurm_gcp.clock"
        and not name.endswith("__main__")
        and (".sandbox." not in name or ".emulator" in name)
    ]


def _flock(clock, descriptor, kind):
    def take():
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            return True
        return False

    if kind & (fcntl.LOCK_NB | fcntl.LOCK_UN):
        fcntl.flock(descriptor, kind)
    else:
        clock.wait(take)
    # A shared lock is only ever taken for a look, and is closed with its file object.
    if kind & fcntl.LOCK_EX and (process := clock.current.process):
        process.locks.add(descriptor)


def _close(clock, descriptor):
    if process := clock.current.process:
        process.locks.discard(descriptor)
    os.close(descriptor)


def _connector(clock):
    class Connection(sqlite3.Connection):
        def execute(self, statement, *parameters):
            deadline = clock.time() + self.patience
            while True:
                try:
                    return super().execute(statement, *parameters)
                except sqlite3.OperationalError as error:
                    if "locked" not in str(error) or clock.time() >= deadline:
                        raise
                clock.sleep(0.05)

    def connect(path, timeout=5, **options):
        connection = sqlite3.connect(path, timeout=0, factory=Connection, **options)
        connection.patience = timeout
        if process := clock.current.process:
            process.connections.append(connection)
        return connection

    return connect
