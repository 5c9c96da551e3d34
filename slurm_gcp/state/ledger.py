"""The allocation ledger: who is charged for each VM, and whether there is room for another.

`update` and `replay` record facts and check no maximum. `admit` and `admit_all` ask permission
and check them all. The caller owns the connection, and wraps each call that writes in a
transaction begun with BEGIN IMMEDIATE, so that no other process takes the room in between.

Resume admits a job's nodes together. The steps for one entry at a time (`set_owner`, `admit`,
`stop`, `remove_pool` and their totals) state the rules that the conformance cases hold it to.
"""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from slurm_gcp.model.errors import ConfigError, StateError
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.state.ledger_tables import (
    NOBODY,
    Charge,
    Column,
    EntryId,
    Pool,
    Resources,
    Standing,
    Tables,
    queue_name,
)

_OPEN_ENDED = Pool({}, open_ended=True)


class Report(NamedTuple):
    """A fact for `update`. Without a pool it is a request; a foreign one has no owner."""

    key: str
    resources: Resources
    owner: str = NOBODY
    pool: str | None = None
    placeholder: bool = False
    foreign: bool = False


class Entry(NamedTuple):
    key: str
    owner: str
    queue: LimitScope
    pool: str | None
    resources: Resources
    state: Standing = "placed"
    placeholder: bool = False


class Refusal(NamedTuple):
    """The queue or else the pool that lacks room. `used` leaves out entries being swapped."""

    queue: LimitScope | None
    pool: str | None
    resource: str
    maximum: int
    used: int
    asked: int

    @property
    def excess(self) -> int:
        return self.used + self.asked - self.maximum


class PoolTotals(NamedTuple):
    """`free` has each type that the pool bounds, and can be zero or negative."""

    capacity: Resources
    used: Resources
    foreign: Resources
    free: Resources


class Counts(NamedTuple):
    placed: int
    placeholders: int


def check_maxima(maxima: Mapping[LimitScope, Resources]) -> None:
    """Refuse a maximum that could never be reached, because one above it is lower."""
    for queue, own in maxima.items():
        for ancestor in ancestors(queue)[1:]:
            for resource, maximum in maxima.get(ancestor, {}).items():
                if own.get(resource, maximum) > maximum:
                    raise ConfigError(
                        f"limits: {'.'.join(queue)} allows {own[resource]} {resource}, but"
                        f" {'.'.join(ancestor)}, which contains it, allows only {maximum}."
                        " Lower the first or raise the second."
                    )


def _amounts(resources: Resources) -> tuple[tuple[str, int], ...]:
    """Spell equal resources alike: a zero is the same as a missing type."""
    return tuple(sorted([item for item in resources.items() if item[1]]))


def _live_charge(
    queue: LimitScope, pool: str | None, placeholder: bool, *resources: tuple[str, int]
) -> Charge:
    state: Standing = "requested" if pool is None else "placed"
    return Charge(state, queue, pool, _amounts(dict(resources)), placeholder)


def _fault(charge: Charge) -> str | None:
    if not charge.amounts and charge.state != "foreign":
        return "no_resources"
    return "negative_resources" if any(amount < 0 for _, amount in charge.amounts) else None


class Ledger:
    """Charges entries to a tree of queues and to pools. A refused call changes nothing."""

    def __init__(
        self, connection: sqlite3.Connection, maxima: Mapping[LimitScope, Resources]
    ) -> None:
        check_maxima(maxima)
        self._tables = Tables(connection)
        self._maxima = maxima
        self._stopped = False

    def stop(self) -> None:
        """Take no more facts or requests through this object. Removals still work."""
        self._stopped = True

    def set_owner(self, owner: str, queue: LimitScope) -> None:
        """Register an owner. Entries that it already has stay where they were charged."""
        self._tables.put_owners({owner: queue})

    def set_pool(self, name: str, capacity: Resources | None, *, open_ended: bool = False) -> None:
        """Add or resize a pool, evicting nothing.

        A type that `capacity` leaves out is zero, or unlimited if the pool is open-ended. So a
        reservation is `{"nodes": 8}` with `open_ended`, and None bounds nothing at all.
        """
        pool = _OPEN_ENDED if capacity is None else Pool(dict(capacity), open_ended)
        if self._tables.pool(name) != pool:
            self._tables.put_pool(name, pool)

    def update(self, report: Report | None) -> str:
        """Record a fact. Return `requested`, `placed`, `none`, or the name of an error."""
        if report is None:
            return "none"
        if self._stopped:
            return "stopped"
        owner = NOBODY if report.foreign else report.owner
        queue = () if report.foreign else self._tables.scope_of(owner)
        if report.foreign and report.pool is None:
            return "foreign_unplaced"
        if queue is None:
            return "unknown_owner"
        if report.pool is not None and self._tables.pool(report.pool) is None:
            return "unknown_pool"

        state: Standing = "requested" if report.pool is None else "placed"
        charge = Charge(state, queue, report.pool, _amounts(report.resources), report.placeholder)
        if report.foreign:
            charge = charge._replace(state="foreign", placeholder=False)
        if fault := _fault(charge):
            return fault

        known = self._tables.entry(report.key, owner)
        if known is not None and not report.foreign:
            if known.state == "lost":
                return "unknown_pool"
            charge = known._replace(amounts=charge.amounts)
            if known.state == "requested":
                charge = charge._replace(state=state, pool=report.pool)
        if charge != known:
            self._tables.write(put={(report.key, owner): charge})
        return state if known is None or known.state != charge.state else "none"

    def admit(self, owner: str, key: str, pool: str) -> str:
        """Place a request if there is room. Return `placed`, or the name of the refusal."""
        if self._stopped:
            return "stopped"
        if self._tables.scope_of(owner) is None:
            return "unknown_owner"
        if self._tables.pool(pool) is None:
            return "unknown_pool"
        request = self._tables.entry(key, owner)
        if request is None or request.state != "requested":
            return "not_pending"
        if refusal := self._refusal(request.queue, pool, dict(request.amounts)):
            return "pool_full" if refusal.queue is None else f"over_max:{'.'.join(refusal.queue)}"
        self._tables.write(put={(key, owner): request._replace(state="placed", pool=pool)})
        return "placed"

    def admit_all(
        self, owner: str, queue: LimitScope, keys: Iterable[str], resources: Resources, pool: str
    ) -> Refusal | None:
        """Place every key, each with `resources`, or none of them.

        A key that is already in the ledger gives up its room in the same step, whoever owns it.
        A new owner is registered, and so is a new pool, as open-ended.
        """
        charge = Charge("placed", queue, pool, _amounts(resources))
        entries = {(key, owner): charge for key in keys}
        self._require_recordable(entries)
        if not entries:
            return None
        swapped = self._tables.owned_entries([key for key, _ in entries])
        asked = {resource: amount * len(entries) for resource, amount in charge.amounts}
        if refusal := self._refusal(queue, pool, asked, swapped.values()):
            return refusal
        self._record(entries, drop=[entry for entry in swapped if entry not in entries])
        return None

    def add_placeholders(self, entries: Iterable[Entry]) -> None:
        """Take room for VMs that have yet to be asked for. Admitting a key replaces its own."""
        held = {
            (key, owner): Charge("placed", queue, pool, _amounts(resources), placeholder=True)
            for key, owner, queue, pool, resources, *_ in entries
        }
        if held:
            self._record(held, drop=())

    def remove_placeholders(self, keys: Collection[str]) -> None:
        if keys:
            found = self._tables.owned_entries(keys)
            self._tables.write(
                drop=[entry for entry, charge in found.items() if charge.placeholder]
            )

    def would_refuse(
        self, queue: LimitScope, resources: Resources, pool: str | None = None
    ) -> Refusal | None:
        """Say what stands in the way of `resources`, which is the total over all the nodes."""
        return self._refusal(queue, pool, dict(_amounts(resources)))

    def replay(self, live: Iterable[Entry], keep: Collection[str] = ()) -> None:
        """Make the owned entries equal the live ones, past any maximum.

        An entry that is not live stays only if its key is in `keep`. Owners left with nothing
        go. Foreign entries are untouched, and a pool not yet known is added as open-ended.
        """
        known = self._tables.entries()
        live_charge = cache(_live_charge)  # Thousands of entries share a few charges.
        wanted: dict[EntryId, Charge] = {}
        for key, owner, queue, pool, resources, _, placeholder in live:
            if before := known.get((key, owner)):
                placeholder = before.placeholder
            wanted[key, owner] = live_charge(queue, pool, placeholder, *resources.items())
        changed = {entry: charge for entry, charge in wanted.items() if known.get(entry) != charge}
        self._require_recordable(changed)

        kept = set(keep).difference(key for key, _ in wanted)
        absent = known.keys() - wanted.keys()
        gone = {(key, owner) for key, owner in absent if owner != NOBODY and key not in kept}
        self._record(changed, drop=gone)
        in_use = {owner for _, owner in wanted} | {owner for _, owner in absent - gone}
        self._tables.drop_owners(self._tables.owners() - in_use)

    def remove(self, owner: str | None = None, key: str | None = None) -> None:
        """Drop one entry, or all of an owner's, or with a key alone a foreign one."""
        if key is not None:
            self._tables.write(drop=[(key, owner or NOBODY)])
        elif owner:
            self._tables.write(drop=self._tables.entries_of(owner))

    def remove_keys(self, keys: Iterable[str]) -> None:
        """Drop the owned entries with these keys, whoever owns them."""
        self._tables.write(drop=self._tables.owned_entries(set(keys)))

    def remove_owner(self, owner: str) -> None:
        self.remove(owner)
        self._tables.drop_owners([owner])

    def remove_pool(self, name: str) -> None:
        """Drop a pool. What was placed there is uncharged, and stays as lost until removed."""
        inside = {entry: c for entry, c in self._tables.entries().items() if c.pool == name}
        self._tables.write(
            drop=[entry for entry, c in inside.items() if c.state == "foreign"],
            put={e: c._replace(state="lost") for e, c in inside.items() if c.state == "placed"},
        )
        self._tables.drop_pool(name)

    def usage(self) -> dict[LimitScope, dict[str, int]]:
        """Return what is placed in each queue that has anything, each account's total included."""
        return self._tables.queue_totals("queue_used")

    def pending(self) -> dict[LimitScope, dict[str, int]]:
        return self._tables.queue_totals("queue_pending")

    def headroom(self, queue: LimitScope) -> dict[str, int]:
        """Return the least room from leaf to root, for each type that has a maximum."""
        room: dict[str, int] = {}
        for level in ancestors(queue):
            used = self._tables.total("queue_used", queue_name(level))
            for resource, maximum in self._maxima.get(level, {}).items():
                left = maximum - used.get(resource, 0)
                room[resource] = min(left, room.get(resource, left))
        return room

    def pools(self) -> dict[str, PoolTotals]:
        totals = {}
        for name, pool in self._tables.pools().items():
            used = self._tables.total("pool_used", name)
            foreign = self._tables.total("pool_foreign", name)
            bounded = pool.capacity if pool.open_ended else pool.capacity | used | foreign
            free = {
                resource: pool.capacity.get(resource, 0)
                - (used.get(resource, 0) + foreign.get(resource, 0))
                for resource in bounded
            }
            totals[name] = PoolTotals(pool.capacity, used, foreign, free)
        return totals

    def counts(self) -> Counts:
        placed = {c: n for c, n in self._tables.charge_counts().items() if c.state == "placed"}
        return Counts(sum(placed.values()), sum(n for c, n in placed.items() if c.placeholder))

    def known_keys(self, keys: Iterable[str]) -> set[str]:
        """Return those of the keys that have an owned entry, reading no others."""
        return {key for key, _ in self._tables.owned_entries(set(keys))}

    def entries(self) -> list[Entry]:
        """List every entry by key, lost and foreign ones included."""
        return [
            Entry(key, owner, c.queue, c.pool, dict(c.amounts), c.state, c.placeholder)
            for (key, owner), c in sorted(self._tables.entries().items())
        ]

    def _require_recordable(self, entries: Mapping[EntryId, Charge]) -> None:
        if self._stopped:
            raise StateError("The ledger is stopped.")
        for charge, (key, _) in {charge: entry for entry, charge in entries.items()}.items():
            if _fault(charge):
                raise StateError(
                    f"The ledger cannot charge {dict(charge.amounts)} to {key}: one amount must"
                    " be above zero, and none below."
                )

    def _record(self, entries: Mapping[EntryId, Charge], drop: Iterable[EntryId]) -> None:
        """Write entries, along with the owners and pools that they name."""
        self._tables.put_owners({owner: charge.queue for (_, owner), charge in entries.items()})
        for pool in {charge.pool for charge in entries.values()}:
            if pool is not None and self._tables.pool(pool) is None:
                self._tables.put_pool(pool, _OPEN_ENDED)
        self._tables.write(drop=drop, put=entries)

    def _refusal(
        self, queue: LimitScope, pool: str | None, asked: Resources, swapped: Iterable[Charge] = ()
    ) -> Refusal | None:
        freed: Counter[tuple[Column, str, str]] = Counter()
        for charge, count in Counter(swapped).items():
            for column, name in charge.totals():
                freed.update({(column, name, r): amount * count for r, amount in charge.amounts})

        def used(column: Column, name: str, resource: str) -> int:
            return self._tables.total(column, name).get(resource, 0) - freed[column, name, resource]

        for level in ancestors(queue):
            for resource, maximum in self._maxima.get(level, {}).items():
                if resource in asked:
                    taken = used("queue_used", queue_name(level), resource)
                    if taken + asked[resource] > maximum:
                        return Refusal(level, None, resource, maximum, taken, asked[resource])

        if pool is None or (bounds := self._tables.pool(pool)) is None:
            return None
        for resource, amount in asked.items():
            if resource in bounds.capacity or not bounds.open_ended:
                maximum = bounds.capacity.get(resource, 0)
                taken = used("pool_used", pool, resource) + used("pool_foreign", pool, resource)
                if taken + amount > maximum:
                    return Refusal(None, pool, resource, maximum, taken, amount)
        return None
