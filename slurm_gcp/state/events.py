"""The event history, by node and by job."""

import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from slurm_gcp import clock
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import StateError
from slurm_gcp.model.history import Event
from slurm_gcp.state.database import Database

MAX_AGE = 30 * 86400
MAX_EVENTS = 100_000

_COLUMNS = "time, invocation, kind, nodeset, nodes, message, detail"


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, event: Event, jobs: Iterable[Job] = ()) -> None:
        """Record an event under every id that its jobs go by, and drop the oldest ones."""
        ids = {
            str(job_id) for j in jobs for job_id in (j.id, j.handle, j.array_id, j.het_id) if job_id
        }
        row = (event.time, event.invocation, event.kind, event.nodeset, event.nodes, event.message)
        with suppress(StateError), self._database.transaction() as db:
            number = db.execute(
                f"INSERT INTO events ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*row, json.dumps(event.detail)),
            ).lastrowid
            db.executemany(
                "INSERT INTO event_jobs VALUES (?, ?)", [(job_id, number) for job_id in ids]
            )
            # Ids rise with time, so this stops at the first event that is young enough.
            (oldest,) = db.execute(
                "SELECT id FROM events WHERE id > ? AND (time > ? OR id = ?) ORDER BY id LIMIT 1",
                ((number or 0) - MAX_EVENTS, clock.now() - MAX_AGE, number),
            ).fetchone()
            db.execute("DELETE FROM events WHERE id < ?", (oldest,))
            db.execute("DELETE FROM event_jobs WHERE event < ?", (oldest,))

    def of_job(self, job: str) -> list[Event]:
        """Return a job's events, oldest first. An array's or het job's id gives all its parts."""
        return self._select("id IN (SELECT event FROM event_jobs WHERE job = ?)", job)

    def of_nodeset(self, nodeset: str, since: float = 0) -> list[Event]:
        return self._select("nodeset = ? AND time >= ?", nodeset, since)

    def last(self) -> int:
        """Return a bookmark for `after`. Unlike a time, it holds when the clock is stepped."""
        return sum(last or 0 for (last,) in self._database.read("SELECT max(id) FROM events"))

    def after(self, bookmark: int, kind: str) -> list[Event]:
        return self._select("id > ? AND kind = ?", bookmark, kind)

    def count_by_job(self, kind: str, jobs: Collection[int], since: float) -> dict[int, int]:
        rows = self._database.read(
            "SELECT json_each.value, count(*) FROM json_each(?)"
            " JOIN event_jobs ON job = CAST(json_each.value AS TEXT)"
            " JOIN events ON events.id = event WHERE kind = ? AND time >= ? GROUP BY 1",
            (json.dumps(list(jobs)), kind, since),
        )
        return dict(rows)

    def _select(self, condition: str, *parameters: Any) -> list[Event]:
        query = f"SELECT {_COLUMNS} FROM events WHERE {condition} ORDER BY id"
        return [
            Event(moment, invocation, kind, nodeset, nodes, message, json.loads(detail))
            for moment, invocation, kind, nodeset, nodes, message, detail in self._database.read(
                query, parameters
            )
        ]
