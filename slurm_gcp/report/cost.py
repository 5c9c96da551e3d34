"""VM hours and what they are likely to have cost, by who held them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_gcp.config.schema import Config, price_key
from slurm_gcp.limits.spending import IDLE, WARM, Spending, Tally, spending
from slurm_gcp.model.text import clock_time, duration, some_of
from slurm_gcp.report.sync_health import SyncHealth
from slurm_gcp.state.spend import Only, Period
from slurm_gcp.state.store import State
from slurm_gcp.state.usage import MAX_AGE

GROUPINGS = ("account", "user", "partition", "nodeset", "job")
ESTIMATE = "This is an estimate from each VM's price at the time, without network or licences."
_ROUNDING = 1e-9


class Row(NamedTuple):
    """`cost` covers the priced hours alone, and is None if the row has no others."""

    names: tuple[str, ...]
    # Those that were started for its jobs.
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
    notes: list[str]


def estimate(
    config: Config, state: State, period: Period, by: Sequence[str], only: Only
) -> Estimate:
    found = spending(config, state, period, by, only)
    rows, total = tabulate(found)
    unpriced = sorted({price_key(*kind) for kind in found.unpriced})
    notes = [ESTIMATE]
    if found.has_whole_vms:
        notes.append(
            "Some VMs are charged whole to the job they were started for, "
            "since sync did not record their jobs."
        )
    if total.unpriced_hours:
        notes.append(
            "The cost leaves out the unpriced hours. "
            f"Run `slurm-gcp prices --update`, or set {some_of(unpriced)}."
        )
    return Estimate(rows, total, unpriced, [*notes, *blind_spots(state, period)])


def tabulate(found: Spending) -> tuple[list[Row], Row]:
    """Return the rows, the dearest first and idle time last, and their total."""
    total = Tally()
    for tally in found.rows.values():
        total.add(tally)
    rows = [_row(names, tally) for names, tally in found.rows.items()]
    rows.sort(key=lambda row: (-(row.cost or 0), -row.vm_hours, row.names))
    rows.sort(key=lambda row: (IDLE in row.names, WARM in row.names))
    return rows, _row((), total)


def blind_spots(state: State, period: Period) -> Iterator[str]:
    """Say which parts of a period the record does not cover."""
    since, until, now = period
    begins = state.shares.record_begins()
    if now - since > MAX_AGE:
        yield f"VMs that ended over {MAX_AGE // 86400} days ago may no longer be on record."
    if begins and since < begins:
        yield f"The record begins at {clock_time(begins)}. VMs that had gone by then are missing."
    if gaps := state.shares.gaps(since, until):
        times = some_of((f"from {clock_time(a)} to {clock_time(b)}" for a, b in gaps), 3)
        yield f"Sync did not run here {times}. Jobs and VMs of that time may be missing."
    health = SyncHealth.of(state, now)
    if health.stopped and state.spend.has_running_vms():
        ago = f"for {duration(health.last)}" if health.last else "yet"
        yield f"Sync has not run {ago}, so VMs that have gone may count as running."


def _row(names: tuple[str, ...], tally: Tally) -> Row:
    unpriced = tally.unpriced if tally.unpriced > _ROUNDING else 0
    return Row(
        names,
        vms=tally.vms,
        vm_hours=tally.hours,
        booting_hours=tally.booting,
        busy_hours=tally.busy,
        idle_hours=tally.idle,
        shared_hours=tally.shared,
        unpriced_hours=unpriced,
        cost=None if unpriced and tally.hours - unpriced < _ROUNDING else tally.cost,
    )
