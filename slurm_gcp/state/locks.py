"""Locks among our processes. They are file locks, so even `kill -9` lets go of them."""

import fcntl
import logging
import os
import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.model.errors import OutOfTime, StateError
from slurm_gcp.state.files import Files

log = logging.getLogger(__name__)

_POLL = 0.05
# Google's default for a project's running operations of one kind in a region.
_MOST_SINGLE_INSERTS = 500


class Claim(NamedTuple):
    """A resume's word that it is working on these nodes. One that is not alive was killed."""

    invocation: str
    # A hostlist.
    nodes: str
    since: float
    alive: bool
    # A hostlist of those that it is done with.
    finished: str


class Locks:
    def __init__(self, folder: Path, files: Files, max_inserts: int) -> None:
        self._state_folder = folder
        self._claims = folder / "claims"
        self._files = files
        self._max_inserts = max_inserts
        self._own_claim: int | None = None
        self._own_inserts = threading.Semaphore(max_inserts)
        self._single_inserts = threading.Semaphore(_MOST_SINGLE_INSERTS)
        self._taking = threading.Lock()

    @contextmanager
    def claim(self, invocation: str, nodes: str) -> Iterator[None]:
        """Claim nodes for as long as this process works on them, if the folder allows."""
        path, draft = self._claims / invocation, self._claims / f".{invocation}"
        descriptor = None
        try:
            descriptor = self._open(draft)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.write(descriptor, f"{clock.now()}\n{nodes}\n".encode())
            # Only now does it appear, so that nobody finds it unlocked and thinks us dead.
            draft.rename(path)
            self._own_claim = descriptor
        except OSError as error:
            log.warning("Cannot record this launch in %s: %s.", self._claims, error.strerror)
        try:
            yield
        finally:
            self._own_claim = None
            if descriptor is not None:
                draft.unlink(missing_ok=True)
                path.unlink(missing_ok=True)
                os.close(descriptor)

    def finish(self, nodes: str) -> None:
        """Give up part of this process's claim."""
        if self._own_claim is not None and nodes:
            with suppress(OSError):
                os.write(self._own_claim, f"{nodes}\n".encode())

    def claims(self) -> list[Claim]:
        """Return every claim, or raise StateError if they cannot all be known."""
        claims = []
        try:
            for path in self._claims.iterdir() if self._claims.exists() else ():
                if not path.name.startswith("."):
                    with suppress(FileNotFoundError), path.open() as file:
                        alive = not _take(file.fileno(), fcntl.LOCK_SH)
                        # With no name left, its owner finished just after we opened it.
                        if os.fstat(file.fileno()).st_nlink:
                            claims.append(_claim(path.name, file.read(), alive))
        except OSError as error:
            raise StateError(f"cannot read {self._claims}: {error.strerror}") from None
        return claims

    def drop_claim(self, invocation: str) -> None:
        with suppress(OSError):
            (self._claims / invocation).unlink()

    @contextmanager
    def insert_slot(self, within: float) -> Iterator[None]:
        """Wait for one of the slots that all our processes share."""
        deadline = clock.monotonic() + within
        if not self._own_inserts.acquire(timeout=within):
            raise OutOfTime
        with ExitStack() as held:
            held.callback(self._own_inserts.release)
            while (slot := self._free_slot()) is None:
                if clock.monotonic() > deadline:
                    raise OutOfTime
                clock.sleep(random.uniform(_POLL, 3 * _POLL))
            if slot >= 0:
                held.callback(os.close, slot)
            yield

    @contextmanager
    def single_inserts(self, count: int, within: float) -> Iterator[None]:
        """Wait until this process may have so many more running. Beyond it, the cloud throttles."""
        deadline = clock.monotonic() + within
        with ExitStack() as held:
            # One taker at a time, or several could each hold a part of what they need.
            with self._taking:
                for _ in range(count):
                    if not self._single_inserts.acquire(
                        timeout=max(0, deadline - clock.monotonic())
                    ):
                        raise OutOfTime
                    held.callback(self._single_inserts.release)
            yield

    @contextmanager
    def exclusive(self, name: str, *, wait: bool) -> Iterator[bool]:
        """Yield whether the named lock was had. With no usable folder, everybody has it."""
        try:
            descriptor = self._open(self._state_folder / "locks" / name)
        except OSError:
            yield True
            return
        try:
            if wait:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield wait or _take(descriptor, fcntl.LOCK_EX)
        finally:
            os.close(descriptor)

    def _free_slot(self) -> int | None:
        """Return a locked descriptor, or -1 when the folder is unusable and so binds nobody."""
        for number in random.sample(range(self._max_inserts), min(self._max_inserts, 1000)):
            try:
                descriptor = self._open(self._state_folder / "locks" / f"insert-{number}")
            except OSError:
                return -1
            if _take(descriptor, fcntl.LOCK_EX):
                return descriptor
            os.close(descriptor)
        return None

    def _open(self, path: Path) -> int:
        self._files.folder(self._state_folder)
        self._files.folder(path.parent)
        return self._files.open(path, os.O_RDWR)


def _claim(invocation: str, text: str, alive: bool) -> Claim:
    # A crash of the machine can leave the file empty, or its last line unfinished.
    lines = text.split("\n")[:-1]
    since, nodes, *finished = lines if len(lines) > 1 else ("0", "")
    return Claim(invocation, nodes, float(since), alive, ",".join(finished))


def _take(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
