"""Copies of the database, and adding the cost history that one holds to this database's."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from slurm_gcp import clock
from slurm_gcp.model.cloud import PROVISIONAL
from slurm_gcp.model.errors import StateError, UsageError
from slurm_gcp.state.database import Database
from slurm_gcp.state.files import Files
from slurm_gcp.state.usage import WHOSE

# Each table of the cost history, and the columns by which two records of one thing are known.
_TABLES = {
    "usage": ("instance_id",),
    "shares": ("instance_id", "job"),
    "lulls": ("instance_id", "started"),
    "spare_times": ("instance_id", "started"),
    "price_changes": ("instance_id", "time"),
    "stockouts": ("time", "zone", "machine_type", "model"),
}
_FLAGS = ("exclusive", "boot_failed", "gone", "split", "preempted")
_TYPES = {"TEXT": str, "REAL": float, "INTEGER": int}
# Hooks wait for the write lock, so it is held for this many rows at a time.
_ROWS_AT_A_TIME = 2000
# Between the controller's clock and the cloud's.
_CLOCK_SKEW = 5

Row = dict[str, Any]


class Merged(Struct):
    vms_added: int = 0
    vms_known: int = 0
    # Whether some of the copy could not be read.
    is_partial: bool = False


def save(database: Database, target: Path, files: Files) -> None:
    """Write a copy, which takes the place of an earlier one only if it is sound."""
    draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
    try:
        os.close(files.open(draft, os.O_RDWR))
        with closing(sqlite3.connect(draft)) as copy:
            database.copy_into(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            (verdict,) = copy.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise database.note_damage(verdict)
        draft.replace(target)
    except sqlite3.DatabaseError as error:
        if "malformed" in str(error):
            raise database.note_damage(str(error)) from error
        raise StateError(f"Cannot write {target}: {error}.") from error
    except OSError as error:
        raise StateError(f"Cannot write {target}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def merge(database: Database, source: Path) -> Merged:
    """Add what the copy knows and this database does not. To do it twice changes nothing."""
    merged = Merged()
    try:
        with closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", uri=True)) as copy:
            copy.row_factory = sqlite3.Row
            copy.text_factory = lambda data: data.decode(errors="replace")
            names = "SELECT name FROM sqlite_master WHERE type = 'table'"
            present = {name for (name,) in copy.execute(names)}
            if "usage" not in present:
                raise sqlite3.DatabaseError("it has no record of VMs")
            for table in filter(present.__contains__, _TABLES):
                _merge_table(database, copy, table, merged)
        twice = min(_join_provisional(database), merged.vms_added)
        merged.vms_added -= twice
        merged.vms_known += twice
    except sqlite3.Error as error:
        raise UsageError(
            f"{source} is not a readable backup: {error}. Give a file from `slurm-gcp backup`."
        ) from error
    return merged


def _merge_table(database: Database, copy: sqlite3.Connection, table: str, merged: Merged) -> None:
    key, seen_until = _TABLES[table], _last_sync(copy)
    with database.transaction() as db:
        types = {row[1]: _TYPES[row[2]] for row in db.execute(f"PRAGMA table_info({table})")}
        db.execute("DROP TABLE IF EXISTS temp.known")
        db.execute(f"CREATE TEMP TABLE known AS SELECT {', '.join(key)} FROM {table}")
        db.execute(f"CREATE INDEX temp.known_by_key ON known ({', '.join(key)})")
    is_known = " AND ".join(f"{column} = :{column}" for column in key)
    for batch in _batches(copy, table, merged):
        rows = [row for row in batch if _is_sound(row, types, key)]
        merged.is_partial |= len(rows) < len(batch)
        if not rows:
            continue
        if table == "spare_times":
            rows = [row | {"open": 0} for row in rows]
        columns = [column for column in types if column in rows[0]]
        with database.transaction() as db:
            if table == "usage":
                _settle_ends(db, rows, seen_until)
            added = db.executemany(
                f"INSERT OR IGNORE INTO {table} ({', '.join(columns)})"
                f" SELECT {', '.join(f':{column}' for column in columns)}"
                f" WHERE NOT EXISTS (SELECT 1 FROM known WHERE {is_known})",
                rows,
            ).rowcount
        if table == "usage":
            merged.vms_added += added
            merged.vms_known += len(rows) - added


def _join_provisional(database: Database) -> int:
    """Make one record of each VM that one side knew only by a provisional id. Return how many."""
    columns = ", ".join(WHOSE)
    with database.transaction() as db:
        pairs = db.execute(
            # In this order, the history is read once however many provisional ids there are.
            f"""SELECT early.instance_id, real.instance_id FROM usage real CROSS JOIN
                (SELECT * FROM usage WHERE instance_id GLOB '{PROVISIONAL}*' LIMIT -1) early
            ON real.node = early.node AND real.zone = early.zone
            WHERE real.instance_id NOT GLOB '{PROVISIONAL}*'
                AND real.created BETWEEN early.asked - {_CLOCK_SKEW} AND early.created + 1
                AND coalesce(real.asked, early.asked) = early.asked"""
        ).fetchall()
        db.executemany(
            f"UPDATE usage SET ({columns}) = (SELECT {columns} FROM usage WHERE instance_id = ?1)"
            " WHERE instance_id = ?2",
            pairs,
        )
        early = [json.dumps([key for key, _ in pairs])]
        for table in (name for name, key in _TABLES.items() if pairs and "instance_id" in key):
            db.execute(
                f"DELETE FROM {table} WHERE instance_id IN (SELECT value FROM json_each(?))", early
            )
    return len(pairs)


def _settle_ends(db: sqlite3.Connection, vms: Sequence[Row], seen_until: float) -> None:
    # A controller that was away learns of an end only when it is back. The other one saw it.
    db.executemany(
        "UPDATE usage SET ended = :ended, gone = 1"
        " WHERE instance_id = :instance_id AND gone AND ended > :ended",
        (vm for vm in vms if vm.get("gone")),
    )
    # Nobody knows how long these went on. Sync revives those that it finds running.
    for vm in vms:
        if not vm.get("gone"):
            # A record with a provisional id can be matched to its VM only until it is gone.
            gone = not vm["instance_id"].startswith(PROVISIONAL)
            vm.update(
                gone=int(gone), ended=vm.get("ended") or max(seen_until, vm.get("created") or 0)
            )


def _last_sync(copy: sqlite3.Connection) -> float:
    with suppress(sqlite3.Error, TypeError, ValueError):
        return float(copy.execute("SELECT time FROM notes WHERE key = 'last_pass'").fetchone()[0])
    return clock.now()


def _batches(copy: sqlite3.Connection, table: str, merged: Merged) -> Iterator[list[Row]]:
    """Yield the table's rows, as far as it can be read."""
    batch = []
    try:
        for row in copy.execute(f"SELECT * FROM {table}"):
            batch.append(dict(row))
            if len(batch) == _ROWS_AT_A_TIME:
                yield batch
                batch = []
    except sqlite3.DatabaseError:
        merged.is_partial = True
    yield batch


def _is_sound(row: Row, types: dict[str, type], key: Sequence[str]) -> bool:
    """A damaged row would make this database unreadable in its turn."""
    return (
        all(row.get(column) is not None for column in key)
        and all(row.get(flag) in (None, 0, 1) for flag in _FLAGS)
        and all(row.get(name) is None or type(row[name]) is kind for name, kind in types.items())
    )
