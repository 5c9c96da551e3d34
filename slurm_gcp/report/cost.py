"""VM hours and what they are likely to have cost, from the record of each VM's life."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.config.schema import Config, price_key
from slurm_gcp.model.history import Usage
from slurm_gcp.model.text import duration
from slurm_gcp.report.sync_health import SyncHealth
from slurm_gcp.state.usage import MAX_AGE

GROUPINGS = ("account", "user", "partition", "nodeset", "job")
_HOUR = 3600


class Hours(NamedTuple):
    booting: float
    busy: float
    idle: float


class Row(NamedTuple):
    """`cost` covers the priced hours alone, and is None if no VM in the row has a price."""

    names: tuple[str, ...]
    vms: int
    vm_hours: float
    booting_hours: float
    busy_hours: float
    idle_hours: float
    # On VMs that may have served jobs other than the one they were started for.
    shared_hours: float
    unpriced_hours: float
    cost: float | None


class Estimate(NamedTuple):
    """`rows` has the dearest first. `unpriced` has the missing keys of the configuration."""

    rows: list[Row]
    total: Row
    unpriced: list[str]


class _Charge(NamedTuple):
    life: Usage
    hours: Hours
    price: float | None


def estimate(
    config: Config,
    lives: Iterable[Usage],
    by: Sequence[str],
    since: float,
    until: float,
    now: float,
) -> Estimate:
    charges = [
        _Charge(life, hours, config.price(life.machine_type, life.model))
        for life in lives
        if any(hours := hours_within(life, since, until, now))
    ]
    groups = map_reduce(charges, lambda each: tuple(getattr(each.life, key) for key in by))
    rows = [_row(names, some) for names, some in groups.items()]
    rows.sort(key=lambda row: (-(row.cost or 0), -row.vm_hours, row.names))
    unpriced = {
        price_key(life.machine_type, life.model) for life, _, price in charges if price is None
    }
    return Estimate(rows, _row((), charges), sorted(unpriced))


def caveats(
    result: Estimate, lives: Iterable[Usage], health: SyncHealth, age: float
) -> Iterator[str]:
    """Say what the estimate leaves out. `age` is how long ago its period began."""
    yield "This is an estimate from `prices`, without disks, network or discounts."
    yield "Busy and idle hours are sampled by sync, every 30 s."
    yield "A shared VM is charged to whoever it was started for."
    if result.unpriced:
        yield f"The cost leaves out the unpriced hours. Set {', '.join(result.unpriced)}."
    if age > MAX_AGE:
        yield f"VMs that ended over {MAX_AGE // 86400} days ago are no longer on record."
    if health.stopped and any(each.ended is None for each in lives):
        ago = f"for {duration(health.last)}" if health.last else "yet"
        yield f"Sync has not run {ago}, so VMs that have gone may count as running."


def hours_within(life: Usage, since: float, until: float, now: float) -> Hours:
    """Split a VM's time in a period. Only its total of busy time is known, so that is spread."""
    end = max(life.created, now if life.ended is None else life.ended)
    ready = life.registered
    if ready is None:
        ready = end - life.busy_seconds
    ready = min(max(ready, life.created), end)

    def overlap(start: float, stop: float) -> float:
        return max(0, min(stop, until) - max(start, since)) / _HOUR

    up = overlap(ready, end)
    busy = up * min(1, life.busy_seconds / (end - ready)) if up else 0
    return Hours(overlap(life.created, ready), busy, up - busy)


def _row(names: tuple[str, ...], charges: Sequence[_Charge]) -> Row:
    costs = [sum(each.hours) * each.price for each in charges if each.price is not None]
    return Row(
        names,
        vms=len(charges),
        vm_hours=sum(sum(each.hours) for each in charges),
        booting_hours=sum(each.hours.booting for each in charges),
        busy_hours=sum(each.hours.busy for each in charges),
        idle_hours=sum(each.hours.idle for each in charges),
        shared_hours=sum(sum(each.hours) for each in charges if not each.life.exclusive),
        unpriced_hours=sum(sum(each.hours) for each in charges if each.price is None),
        cost=sum(costs) if costs or not charges else None,
    )
