"""How the ledger is stored, so that its totals follow from its entries.

Entries that cost the same in the same place share one *charge*, and triggers count them. Each
write ends by posting the change in those counts to the totals. A thousand like entries thus
move a total once, and reading a total costs the same however many entries there are. The tables
and triggers are in `migrations`.
"""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

import msgspec
from more_itertools import map_reduce

from slurm_gcp.model.limit_scopes import LimitScope, ancestors

Resources = Mapping[str, int]
# The kinds of total, as they are stored.
Column = Literal["queue_used", "pool_used", "pool_foreign"]

NOBODY = ""
"""The owner of foreign entries."""

EntryId = tuple[str, str]
"""An entry's key and owner."""


def scope_name(scope: LimitScope) -> str:
    return json.dumps(scope)


class Charge(NamedTuple):
    """All that an entry is, but for its key and owner."""

    state: Literal["placed", "foreign"]
    scope: LimitScope
    pool: str
    amounts: tuple[tuple[str, int], ...]
    placeholder: bool = False

    def totals(self) -> list[tuple[Column, str]]:
        """Name the totals to which an entry with this charge adds."""
        if self.state == "foreign":
            return [("pool_foreign", self.pool)]
        scopes = map(scope_name, ancestors(self.scope))
        return [("pool_used", self.pool), *(("queue_used", name) for name in scopes)]


def _charge(terms: str) -> Charge:
    state, scope, pool, amounts, placeholder = json.loads(terms)
    return Charge(state, tuple(scope), pool, tuple(map(tuple, amounts)), placeholder)


class Tables:
    """Reads and writes rows. The rules are the ledger's."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def capacity(self, pool: str) -> dict[str, int]:
        """Return what bounds the pool. Whatever it leaves out is unlimited."""
        query = "SELECT capacity FROM ledger_pools WHERE pool = ?"
        row = self._db.execute(query, (pool,)).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def put_capacity(self, pool: str, capacity: Resources) -> None:
        row = (pool, json.dumps(capacity))
        self._db.execute("INSERT OR REPLACE INTO ledger_pools VALUES (?, ?, 1)", row)

    def total(self, column: Column, name: str) -> dict[str, int]:
        query = "SELECT resource, amount FROM ledger_totals WHERE kind = ? AND name = ?"
        return dict(self._db.execute(query, (column, name)))

    def scope_totals(self) -> dict[LimitScope, dict[str, int]]:
        totals: dict[str, dict[str, int]] = {}
        query = "SELECT name, resource, amount FROM ledger_totals WHERE kind = 'queue_used'"
        for name, resource, amount in self._db.execute(query):
            totals.setdefault(name, {})[resource] = amount
        return {tuple(json.loads(name)): total for name, total in totals.items()}

    def owned_entries(self, keys: Collection[str] | None = None) -> dict[EntryId, Charge]:
        """Return the entries that are not foreign: those with these keys, or else all."""
        named = "WHERE key IN (SELECT value FROM json_each(?))"
        if keys is None:
            return self._select("WHERE owner != ?", (NOBODY,))
        return self._select(f"{named} AND owner != ?", (json.dumps([*keys]), NOBODY))

    def write(
        self, *, drop: Iterable[EntryId] = (), put: Mapping[EntryId, Charge] | None = None
    ) -> None:
        """Drop some entries, add or replace others, and bring the totals up to date."""
        self._db.executemany("DELETE FROM ledger_entries WHERE key = ? AND owner = ?", drop)
        if put:
            alike = map_reduce(put, lambda entry: (entry[1], put[entry]), lambda entry: entry[0])
            ids = {charge: self._charge_id(charge) for charge in {charge for _, charge in alike}}
            self._db.executemany(
                "INSERT INTO ledger_entries SELECT value, ?, ? FROM json_each(?) WHERE true"
                " ON CONFLICT (key, owner) DO UPDATE SET charge = excluded.charge",
                [(owner, ids[charge], json.dumps(keys)) for (owner, charge), keys in alike.items()],
            )
        self._post()

    def _select(self, where: str, parameters: tuple[str, ...]) -> dict[EntryId, Charge]:
        query = (
            "SELECT terms, json_group_array(json_array(key, owner))"
            f" FROM ledger_entries JOIN ledger_charges ON id = charge {where} GROUP BY id"
        )
        found: dict[EntryId, Charge] = {}
        for terms, entries in self._db.execute(query, parameters).fetchall():
            found |= dict.fromkeys(msgspec.json.decode(entries, type=list[EntryId]), _charge(terms))
        return found

    def _charge_id(self, charge: Charge) -> int:
        terms = (json.dumps(charge),)
        self._db.execute("INSERT OR IGNORE INTO ledger_charges (terms) VALUES (?)", terms)
        row = self._db.execute("SELECT id FROM ledger_charges WHERE terms = ?", terms).fetchone()
        return int(row[0])

    def _post(self) -> None:
        unposted = self._db.execute(
            "SELECT id, terms, entries, posted FROM ledger_charges WHERE entries != posted"
        ).fetchall()
        changes: dict[tuple[Column, str, str], int] = {}
        for charge_id, terms, entries, posted in unposted:
            charge = _charge(terms)
            for column, name in charge.totals():
                for resource, amount in charge.amounts:
                    total = (column, name, resource)
                    changes[total] = changes.get(total, 0) + amount * (entries - posted)
            self._db.execute(
                "UPDATE ledger_charges SET posted = entries WHERE id = ?"
                if entries
                else "DELETE FROM ledger_charges WHERE id = ?",
                (charge_id,),
            )
        self._db.executemany(
            "INSERT INTO ledger_totals VALUES (?, ?, ?, ?)"
            " ON CONFLICT (kind, name, resource) DO UPDATE SET amount = amount + excluded.amount",
            [(*total, change) for total, change in changes.items() if change],
        )
        self._db.executemany(
            "DELETE FROM ledger_totals WHERE kind = ? AND name = ? AND resource = ? AND amount = 0",
            [total for total, change in changes.items() if change < 0],
        )
