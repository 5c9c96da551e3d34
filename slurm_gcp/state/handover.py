"""What a backup controller, or a new database, must know to take over.

It is a file in Slurm's StateSaveLocation, which every controller shares. Each writing has a random
stamp that the writer's database remembers. A database that finds another stamp is out of date.
"""

import logging
import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from slurm_gcp import clock
from slurm_gcp.model.errors import StateError
from slurm_gcp.state.database import Database
from slurm_gcp.state.files import Files
from slurm_gcp.state.memory import Notes

log = logging.getLogger(__name__)

# Notes: when this database last found that another had been in charge, and whether the ledger
# has counted the VMs that exist since then.
TOOK_OVER = "took_over"
LEDGER_REPLAYED = "ledger_replayed"
# Notes whose keys start so are handed over.
SHARED = "shared/"
_STAMP = "handover_stamp"

# By table: its rows that are handed over, and whether the newcomer's own are dropped.
_TABLES = {
    "stops": ("1", True),
    "notes": (f"key GLOB '{SHARED}*'", True),
    "deferrals": ("1", False),
}
_FILES = ("prices.json", "spend.json")

Tables = dict[str, list[dict[str, Any]]]


class _Content(msgspec.Struct):
    stamp: str
    tables: Tables


def shared_folder(state_save_location: str | None) -> Path | None:
    """Return our folder among Slurm's own state, if this host has that."""
    if state_save_location and os.path.isdir(state_save_location):  # noqa: PTH112 (Path's can raise)
        return Path(state_save_location, "slurm-gcp")
    return None


class Handover:
    def __init__(
        self, shared: Path | None, database: Database, files: Files, *, dry_run: bool
    ) -> None:
        self.path = shared and shared / "handover.json"
        self._database = database
        self._notes = Notes(database)
        self._files = files
        self._dry_run = dry_run

    def take_over(self) -> None:
        """Take in what another database has handed over since this one last looked."""
        if not self._is_foreign(self._read()):
            return
        with suppress(StateError), self._database.transaction() as db:
            # Another process of this host may have been between the file and the note.
            content = self._read()
            if not (content and self._is_foreign(content)):
                return
            for table, rows in content.tables.items():
                if table in _TABLES:
                    _insert(db, table, rows)
            self._notes.put(_STAMP, content.stamp)
            self._notes.put(TOOK_OVER, clock.now())
            self._notes.put(LEDGER_REPLAYED, False)
            if self.path and not self._dry_run:
                log.info("Took over the pauses, stops and waiting jobs of another state database.")
                self._copy_newer(self.path.parent, self._database.path.parent)
                self._write(_select(db))

    def publish(self) -> None:
        """Bring the file up to date, unless another database has taken over meanwhile."""
        if not self.path or self._dry_run:
            return
        with suppress(StateError), self._database.transaction() as db:
            content, tables = self._read(), _select(db)
            if self._is_foreign(content):
                return
            if not content or content.tables != tables:
                self._write(tables)
        self._copy_newer(self._database.path.parent, self.path.parent)

    def _is_foreign(self, content: _Content | None) -> bool:
        return content is not None and content.stamp != self._notes.get(_STAMP)

    def _read(self) -> _Content | None:
        if self.path:
            with suppress(OSError, ValueError):
                return msgspec.json.decode(self.path.read_bytes(), type=_Content)
        return None

    def _write(self, tables: Tables) -> None:
        assert self.path
        content = _Content(os.urandom(8).hex(), tables)
        try:
            self._files.folder(self.path.parent)
            self._files.replace(self.path, msgspec.json.encode(content).decode(), mode=0o640)
        except OSError as error:
            log.debug("Could not write %s: %s", self.path, error)  # `status` says so.
        else:
            self._notes.put(_STAMP, content.stamp)

    def _copy_newer(self, source: Path, target: Path) -> None:
        for name in _FILES:
            with suppress(OSError, UnicodeError):
                written = (source / name).lstat().st_mtime_ns
                if not (target / name).exists() or (target / name).stat().st_mtime_ns < written:
                    with os.fdopen(os.open(source / name, os.O_RDONLY | os.O_NOFOLLOW)) as file:
                        self._files.replace(target / name, file.read(), mode=0o640)
                    os.utime(target / name, ns=(written, written), follow_symlinks=False)


def _select(db: sqlite3.Connection) -> Tables:
    tables = {}
    for table, (condition, _) in _TABLES.items():
        cursor = db.execute(f"SELECT * FROM {table} WHERE {condition}")
        columns = [name for name, *_ in cursor.description]
        tables[table] = [dict(zip(columns, row, strict=True)) for row in cursor]
    return tables


def _insert(db: sqlite3.Connection, table: str, rows: list[dict[str, Any]]) -> None:
    condition, drops_own = _TABLES[table]
    if drops_own:
        db.execute(f"DELETE FROM {table} WHERE {condition}")
    # During an upgrade, the controllers may differ in their columns.
    known = [name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")]
    for row in rows:
        columns = [name for name in known if name in row]
        with suppress(sqlite3.IntegrityError):
            db.execute(
                f"INSERT OR REPLACE INTO {table} ({', '.join(columns)})"
                f" VALUES ({', '.join('?' * len(columns))})",
                [row[name] for name in columns],
            )
