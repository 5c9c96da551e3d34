"""The allocation ledger: who is charged for each VM, and whether there is room for another.

`admit_all` asks permission, and checks every maximum. The other writes record facts, and check
none. The caller owns the connection, and wraps each call that writes in a transaction begun with
BEGIN IMMEDIATE, so that no other process takes the room in between.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from slurm_gcp.model.errors import ConfigError, StateError
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.state.ledger_tables import (
    NOBODY,
    Charge,
    Column,
    EntryId,
    Resources,
    Tables,
    scope_name,
)


class Entry(Struct, frozen=True):
    key: str
    owner: str
    scope: LimitScope
    pool: str
    resources: Resources
    # Whether it holds room for a VM that has yet to be asked for.
    placeholder: bool = False


class Refusal(NamedTuple):
    """The scope or else the pool that lacks room. `used` leaves out entries being swapped."""

    scope: LimitScope | None
    pool: str | None
    resource: str
    maximum: int
    used: int
    asked: int


def check_maxima(maxima: Mapping[LimitScope, Resources]) -> None:
    """Refuse a maximum that could never be reached, because one above it is lower."""
    for scope, own in maxima.items():
        for ancestor in ancestors(scope)[1:]:
            for resource, maximum in maxima.get(ancestor, {}).items():
                if own.get(resource, maximum) > maximum:
                    raise ConfigError(
                        f"limits: {'.'.join(scope)} allows {own[resource]} {resource}, but"
                        f" {'.'.join(ancestor)}, which contains it, allows only {maximum}."
                        " Lower the first or raise the second."
                    )


class Ledger:
    """Charges entries to a tree of scopes and to pools. A refused call changes nothing."""

    def __init__(
        self, connection: sqlite3.Connection, maxima: Mapping[LimitScope, Resources]
    ) -> None:
        check_maxima(maxima)
        self._tables = Tables(connection)
        self._maxima = maxima

    def set_reservation(self, pool: str, capacity: int, in_use: int) -> None:
        """Record a reservation's size, and that whatever is in use and not ours is others'.

        Its count does not include the VMs that we have admitted and not yet made, so others' VMs
        are undercounted by that many. The cloud has the last word, and a job is never sent to a
        dearer fallback on a guess.
        """
        self._tables.put_capacity(pool, {"nodes": capacity})
        others = max(0, in_use - self._tables.total("pool_used", pool).get("nodes", 0))
        charge = Charge("foreign", (), pool, _amounts({"nodes": others}.items()))
        self._tables.write(put={(pool, NOBODY): charge})

    def admit_all(
        self, owner: str, scope: LimitScope, keys: Iterable[str], resources: Resources, pool: str
    ) -> Refusal | None:
        """Place every key, each with `resources`, or none of them.

        A key that is already in the ledger gives up its room in the same step, whoever owns it.
        """
        charge = _charge(scope, pool, False, *resources.items())
        entries = {(key, owner): charge for key in keys}
        swapped = self._tables.owned_entries([key for key, _ in entries])
        asked = {resource: amount * len(entries) for resource, amount in charge.amounts if entries}
        if refusal := self._refusal(scope, pool, asked, swapped.values()):
            return refusal
        self._tables.write(drop=swapped.keys() - entries.keys(), put=entries)
        return None

    def would_refuse(self, scope: LimitScope, resources: Resources) -> Refusal | None:
        """Say what stands in the way of `resources`, which is the total over all the nodes."""
        return self._refusal(scope, None, dict(_amounts(resources.items())))

    def add_placeholders(self, entries: Iterable[Entry]) -> None:
        """Take room for VMs that have yet to be asked for. Admitting a key replaces its own."""
        if held := _charges(entries, placeholder=True):
            self._tables.write(put=held)

    def remove_placeholders(self, keys: Collection[str]) -> None:
        if keys:
            found = self._tables.owned_entries(keys)
            self._tables.write(drop=[key for key, charge in found.items() if charge.placeholder])

    def replay(self, live: Iterable[Entry], keep: Collection[str] = ()) -> None:
        """Make our entries equal the live ones. Any other stays only if its key is in `keep`."""
        known, wanted = self._tables.owned_entries(), _charges(live, placeholder=False)
        if wanted == known:
            return
        kept = set(keep).difference(key for key, _ in wanted)
        self._tables.write(
            drop=[(key, owner) for key, owner in known.keys() - wanted.keys() if key not in kept],
            put={entry: new for entry, new in wanted.items() if known.get(entry) != new},
        )

    def remove_keys(self, keys: Iterable[str]) -> None:
        """Drop our entries with these keys, whoever owns them."""
        self._tables.write(drop=self._tables.owned_entries(set(keys)))

    def usage(self) -> dict[LimitScope, dict[str, int]]:
        """Return what is charged to each scope that has anything, each account's total included."""
        return self._tables.scope_totals()

    def known_keys(self, keys: Iterable[str]) -> set[str]:
        """Return those of the keys that have an entry, reading no others."""
        return {key for key, _ in self._tables.owned_entries(set(keys))}

    def entries(self) -> list[Entry]:
        """List our entries by key."""
        return [
            Entry(key, owner, charge.scope, charge.pool, dict(charge.amounts), charge.placeholder)
            for (key, owner), charge in sorted(self._tables.owned_entries().items())
        ]

    def _refusal(
        self, scope: LimitScope, pool: str | None, asked: Resources, swapped: Iterable[Charge] = ()
    ) -> Refusal | None:
        freed: Counter[tuple[Column, str, str]] = Counter()
        for charge, count in Counter(swapped).items():
            for column, name in charge.totals():
                freed.update({(column, name, r): amount * count for r, amount in charge.amounts})

        def used(column: Column, name: str, resource: str) -> int:
            return self._tables.total(column, name).get(resource, 0) - freed[column, name, resource]

        for level in ancestors(scope):
            for resource, maximum in self._maxima.get(level, {}).items():
                if resource in asked:
                    taken = used("queue_used", scope_name(level), resource)
                    if taken + asked[resource] > maximum:
                        return Refusal(level, None, resource, maximum, taken, asked[resource])
        for resource, maximum in self._tables.capacity(pool).items() if pool else ():
            if pool and resource in asked:
                taken = used("pool_used", pool, resource) + used("pool_foreign", pool, resource)
                if taken + asked[resource] > maximum:
                    return Refusal(None, pool, resource, maximum, taken, asked[resource])
        return None


def _amounts(resources: Iterable[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
    """Spell equal resources alike: a zero is the same as a missing type."""
    return tuple(sorted([item for item in resources if item[1]]))


def _charges(entries: Iterable[Entry], *, placeholder: bool) -> dict[EntryId, Charge]:
    charge = cache(_charge)  # Thousands of entries share a few charges.
    found: dict[EntryId, Charge] = {}
    for (scope, pool, resources), run in groupby(entries, attrgetter("scope", "pool", "resources")):
        shared = charge(scope, pool, placeholder, *resources.items())
        found |= dict.fromkeys(map(attrgetter("key", "owner"), run), shared)
    return found


def _charge(scope: LimitScope, pool: str, placeholder: bool, *resources: tuple[str, int]) -> Charge:
    amounts = _amounts(resources)
    if not amounts or any(amount < 0 for _, amount in amounts):
        raise StateError(
            f"The ledger cannot charge {dict(resources)}: one amount must be above zero, "
            "and none below."
        )
    return Charge("placed", scope, pool, amounts, placeholder)
