"""The small things that one run leaves for the next."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec

from slurm_gcp import clock
from slurm_gcp.model.history import EVERYWHERE, Attempt, Deferral, Need, Stop
from slurm_gcp.model.offering import Shortage, Stock
from slurm_gcp.state.database import Database

_STOCK = "(machine_type, zone, model, reservation, attached_gpu, compact) = (?, ?, ?, ?, ?, ?)"

Value = TypeVar("Value")


class Table:
    def __init__(self, database: Database) -> None:
        self._database = database


class Shortages(Table):
    def current(self, now: float) -> list[Shortage]:
        rows = self._database.read("SELECT * FROM shortages WHERE until > ?", (now,))
        return [
            Shortage(Stock(machine, zone, model, reservation, gpu, bool(compact)), *rest)
            for machine, zone, model, reservation, gpu, compact, *rest in rows
        ]

    def add(self, shortages: Iterable[Shortage]) -> None:
        shortages = list(shortages)
        self._database.write(
            "INSERT INTO stockouts VALUES (?, ?, ?, ?, ?)",
            (
                (clock.now(), miss.stock.zone, miss.stock.machine_type, miss.stock.model, miss.size)
                for miss in shortages
                if miss.kind == "stockout"
            ),
        )
        rows = [
            (*shortage.stock, shortage.size, shortage.kind, shortage.until, shortage.message)
            for shortage in shortages
        ]
        self._database.write("DELETE FROM shortages WHERE until < ?", [(clock.now(),)])
        self._database.write(
            f"INSERT OR REPLACE INTO shortages VALUES ({', '.join('?' * 10)})", rows
        )

    def forget(self, shortages: Iterable[Shortage]) -> None:
        rows = [(*shortage.stock, shortage.size) for shortage in shortages]
        self._database.write(f"DELETE FROM shortages WHERE {_STOCK} AND size = ?", rows)


class Attempts(Table):
    def unfinished(self) -> list[Attempt]:
        return [Attempt(*row) for row in self._database.read("SELECT * FROM attempts")]

    def put(self, attempt: Attempt) -> None:
        self._database.write(
            "INSERT OR REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?)", [attempt]
        )

    def finish(self, request_ids: Iterable[str]) -> None:
        self._database.write("DELETE FROM attempts WHERE request_id = ?", zip(request_ids))


class Stops(Table):
    """Changes raise StateError, because a pause that was not stored must not seem to hold."""

    def all(self) -> list[Stop]:
        return [Stop(*row) for row in self._database.read("SELECT * FROM stops ORDER BY since")]

    def on(self, nodeset: str) -> Stop | None:
        return next((stop for stop in self.all() if stop.nodeset in (nodeset, EVERYWHERE)), None)

    def add(self, stop: Stop) -> None:
        with self._database.transaction() as db:
            db.execute("INSERT OR REPLACE INTO stops VALUES (?, ?, ?, ?)", stop)

    def remove(self, nodesets: Iterable[str]) -> None:
        with self._database.transaction() as db:
            db.executemany("DELETE FROM stops WHERE nodeset = ?", zip(nodesets))


class Deferrals(Table):
    def all(self) -> list[Deferral]:
        return [
            Deferral(job, nodeset, until, msgspec.json.decode(need, type=Need | None))
            for job, nodeset, until, need in self._database.read("SELECT * FROM deferrals")
        ]

    def add(self, deferrals: Iterable[Deferral]) -> None:
        rows = [
            (deferral.job, deferral.nodeset, deferral.until, json.dumps(deferral.need))
            for deferral in deferrals
        ]
        self._database.write("INSERT OR REPLACE INTO deferrals VALUES (?, ?, ?, ?)", rows)

    def remove(self, jobs: Iterable[int]) -> None:
        self._database.write("DELETE FROM deferrals WHERE job = ?", zip(jobs))

    def remove_before(self, moment: float) -> None:
        self._database.write("DELETE FROM deferrals WHERE until < ?", [(moment,)])


class Notes(Table):
    """JSON values by name: caches, and what the last sync saw."""

    def get(self, key: str, max_age: float | None = None) -> Any:
        for value, written in self._database.read(
            "SELECT value, time FROM notes WHERE key = ?", (key,)
        ):
            # A note from the future means that the clock was stepped back.
            if max_age is None or 0 <= clock.now() - written <= max_age:
                return json.loads(value)
        return None

    def read(self, key: str, kind: type[Value], max_age: float | None = None) -> Value | None:
        """Return a note as this type. Another release may have given it another form."""
        try:
            return msgspec.convert(self.get(key, max_age), kind)
        except msgspec.ValidationError:
            return None

    def put(self, key: str, value: object) -> None:
        row = (key, json.dumps(value), clock.now())
        self._database.write("INSERT OR REPLACE INTO notes VALUES (?, ?, ?)", [row])


class Counters(Table):
    """Running totals, each under a name and a set of labels."""

    def add(self, name: str, amount: float = 1, **labels: str) -> None:
        self._database.write(
            "INSERT INTO counters VALUES (?, ?, ?)"
            " ON CONFLICT (name, labels) DO UPDATE SET value = value + excluded.value",
            [(name, _spelled(labels), amount)] if amount else [],
        )

    def get(self, name: str, **labels: str) -> float:
        query = "SELECT value FROM counters WHERE name = ? AND labels = ?"
        return sum(value for (value,) in self._database.read(query, (name, _spelled(labels))))

    def reset(self, name: str, **labels: str) -> None:
        statement = "DELETE FROM counters WHERE name = ? AND labels = ?"
        self._database.write(statement, [(name, _spelled(labels))])

    def all(self, name: str) -> list[tuple[dict[str, str], float]]:
        rows = self._database.read("SELECT labels, value FROM counters WHERE name = ?", (name,))
        return [(json.loads(labels), value) for labels, value in rows]


def _spelled(labels: Mapping[str, str]) -> str:
    return json.dumps(labels, sort_keys=True)
