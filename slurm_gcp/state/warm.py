"""The requests for warm nodes, and the times in which VMs were kept as spares."""

import json
from collections.abc import Collection, Iterable, Mapping

import msgspec

from slurm_gcp.state.handover import SHARED
from slurm_gcp.state.memory import Notes, Table
from slurm_gcp.state.usage import MAX_AGE

_REQUESTS = f"{SHARED}warm_requests"


class WarmRequest(msgspec.Struct, frozen=True):
    id: str
    nodeset: str
    count: int
    start: float
    end: float


class WarmRequests(Table):
    def current(self, now: float) -> list[WarmRequest]:
        known = Notes(self._database).read(_REQUESTS, list[WarmRequest]) or ()
        return [request for request in known if request.end > now]

    def change(
        self, now: float, add: Iterable[WarmRequest] = (), remove: Collection[WarmRequest] = ()
    ) -> None:
        """Raise StateError if it cannot be stored."""
        with self._database.transaction():
            kept = [request for request in self.current(now) if request not in remove]
            ordered = sorted([*kept, *add], key=lambda request: request.start)
            Notes(self._database).put(_REQUESTS, msgspec.to_builtins(ordered))


class SpareTimes(Table):
    def any_open(self) -> bool:
        return bool(self._database.read("SELECT 1 FROM spare_times WHERE open LIMIT 1"))

    def carry_on(self, spares: Mapping[str, float], now: float) -> None:
        """Extend the open times to now, or to a job's start. Then only these VMs have open ones.

        `spares` gives by instance id when a VM's first time would begin.
        """
        with self._database.transaction() as db:
            opened = dict(db.execute("SELECT instance_id, ended FROM spare_times WHERE open"))
            query = """SELECT instance_id, min(started) FROM shares WHERE ended > ?
                AND instance_id IN (SELECT value FROM json_each(?)) GROUP BY 1"""
            since = min(opened.values(), default=now)
            taken = dict(db.execute(query, (since, json.dumps(list(opened)))))
            going_on = (opened.keys() & spares.keys()) - taken.keys()
            db.executemany(
                "UPDATE spare_times SET ended = max(started, ?), open = ?"
                " WHERE instance_id = ? AND open",
                ((min(taken.get(key, now), now), key in going_on, key) for key in opened),
            )
            db.executemany(
                "INSERT OR IGNORE INTO spare_times SELECT ?1,"
                " iif(EXISTS (SELECT 1 FROM spare_times WHERE instance_id = ?1), ?3, ?2), ?3, 1",
                ((key, spares[key], now) for key in spares.keys() - going_on),
            )
            db.execute("DELETE FROM spare_times WHERE ended < ?", [now - MAX_AGE])
