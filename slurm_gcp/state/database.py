"""The SQLite database. It helps, but a launch must not depend on it."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from slurm_gcp import clock
from slurm_gcp.model.errors import StateError
from slurm_gcp.state.files import Files
from slurm_gcp.state.migrations import STEPS, migrate

log = logging.getLogger(__name__)

Row = TypeVar("Row")

_SMALL_TABLES = ("notes", "stops", "deferrals", "shortages", "attempts", "counters", "commitments")
_CORRUPTION = ("malformed", "not a database")


class Database:
    """One connection that threads take turns on.

    `read` and `write` shrug off a failure, leaving it in `trouble`; `transaction` raises it.
    A dry run works on a temporary copy, so it can do all that a real run does. One that
    `reads_history_only` copies just the small tables, and reads the rest where they are.
    """

    def __init__(
        self,
        path: Path,
        files: Files,
        *,
        lock_timeout: float,
        dry_run: bool,
        reads_history_only: bool = False,
    ) -> None:
        self.path = path
        self.trouble: StateError | None = None
        self._files = files
        self._lock_timeout = lock_timeout
        self._dry_run = dry_run
        self.reads_history_only = reads_history_only
        self._turn = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock. One transaction inside another is part of it."""
        with self._using() as connection:
            if connection.in_transaction:
                yield connection
                return
            if self.trouble:
                # Do not wait out a stuck lock once for every write.
                raise self.trouble
            # Before SQLite 3.35, IMMEDIATE would try to lock the attached original too.
            connection.execute("BEGIN" if self._dry_run else "BEGIN IMMEDIATE")
            with connection:
                yield connection

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Have several reads see the database as it was at the first. Writers do not wait."""
        with self._turn:
            nested = bool(self._connection and self._connection.in_transaction)
            if not nested:
                self.read("BEGIN")
            try:
                yield
            finally:
                if self._connection and not nested:
                    self._connection.rollback()

    def read(
        self, query: str, parameters: Sequence[object] | Mapping[str, object] = ()
    ) -> list[Any]:
        with suppress(StateError), self._using() as connection:
            return connection.execute(query, parameters).fetchall()
        return []

    def read_as(self, kind: type[Row], query: str, parameters: Sequence[object]) -> list[Row]:
        """Read rows that come as one JSON text, since sqlite3 is slow over each cell."""
        with suppress(StateError), self._using() as connection:
            (text,) = connection.execute(query, parameters).fetchone()
            return msgspec.json.decode(text, type=list[kind], strict=False)  # type: ignore[valid-type]
        return []

    def write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        rows = list(rows)
        if rows:
            with suppress(StateError), self.transaction() as connection:
                connection.executemany(statement, rows)

    def try_again(self) -> None:
        """Give a database that was in trouble another chance."""
        self.trouble = None

    def copy_into(self, copy: sqlite3.Connection) -> None:
        with self._using() as connection:
            connection.execute("PRAGMA user_version")  # backup() would wait for ever.
        # A full disk on the other side is no trouble of this database.
        with self._turn:
            connection.backup(copy)

    def note_damage(self, sign: str) -> StateError:
        return self._note(f"it is malformed: {sign}")

    def set_aside_if_corrupt(self) -> Path | None:
        """If damage has shown, start afresh, and return where the damaged file is kept."""
        self.read("SELECT count(*) FROM sqlite_master")
        if self._dry_run or not any(sign in str(self.trouble) for sign in _CORRUPTION):
            return None
        self.close()
        kept = self.path.with_name(f"{self.path.name}.corrupt")
        for suffix in ("-wal", "-shm", ""):
            with suppress(OSError):
                Path(f"{kept}{suffix}").unlink(missing_ok=True)
                Path(f"{self.path}{suffix}").replace(f"{kept}{suffix}")
        log.error("Moved the damaged database to %s.", kept)
        self.try_again()
        return kept

    def close(self) -> None:
        with self._turn:
            if self._connection:
                self._connection.close()
                self._connection = None

    @contextmanager
    def _using(self) -> Iterator[sqlite3.Connection]:
        with self._turn:
            if self._connection is None:
                if self.trouble:
                    raise self.trouble
                try:
                    self._connection = self._open()
                except (sqlite3.Error, OSError, StateError) as error:
                    raise self._note(error) from error
            try:
                yield self._connection
            except sqlite3.Error as error:
                raise self._note(error) from error
            except msgspec.DecodeError as error:
                raise self._note(f"a row is malformed: {error}") from error

    def _note(self, error: Exception | str) -> StateError:
        if not self.trouble:
            self.trouble = StateError(f"the state database {self.path} cannot be used: {error}")
            log.warning("Going on without pauses, shortages or history, since %s.", self.trouble)
        return self.trouble

    def _open(self) -> sqlite3.Connection:
        if self._dry_run:
            # With no name, it is in memory while it is small, and is gone when it is closed.
            connection = self._connect("")
            if self.path.exists():
                with closing(self._connect(self.path)) as original:
                    # Read before backup(), which would wait for ever for a lock.
                    (version,) = original.execute("PRAGMA user_version").fetchone()
                    if self.reads_history_only and version == len(STEPS):
                        self._copy_all_but_history(connection)
                        return connection
                    original.backup(connection)
        else:
            self._files.folder(self.path.parent)
            if not self.path.exists():
                # SQLite gives its side files the owner of this one.
                os.close(self._files.open(self.path, os.O_RDWR))
            connection = self._connect(self.path)
            self._use_write_ahead_log(connection)
        migrate(connection)
        return connection

    def _copy_all_but_history(self, copy: sqlite3.Connection) -> None:
        """A table that the copy lacks is looked for in the attached original."""
        copy.execute("ATTACH ? AS original", [f"{self.path.absolute().as_uri()}?mode=ro"])
        copy.execute("BEGIN")
        with copy:
            # Tables come before their triggers, which would otherwise count the rows again.
            schema = copy.execute(
                "SELECT type, tbl_name, sql FROM original.sqlite_master"
                " WHERE sql IS NOT NULL ORDER BY type != 'table'"
            )
            for kind, table, statement in schema.fetchall():
                if table in _SMALL_TABLES or table.startswith("ledger_"):
                    copy.execute(statement)
                    if kind == "table":
                        copy.execute(f"INSERT INTO main.{table} SELECT * FROM original.{table}")

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        # Switching the journal ignores the busy timeout, and the first hooks all start at once.
        deadline = clock.monotonic() + self._lock_timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or clock.monotonic() > deadline:
                    raise
                clock.sleep(0.02)
        connection.execute("PRAGMA synchronous = NORMAL")

    def _connect(self, path: Path | str) -> sqlite3.Connection:
        return sqlite3.connect(
            path,
            timeout=self._lock_timeout,
            isolation_level=None,
            check_same_thread=False,
            uri=path == "",
        )
