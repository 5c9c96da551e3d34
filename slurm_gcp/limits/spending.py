"""What VMs have cost, divided among the jobs that held them. The rest is idle."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, fields

from slurm_gcp.config.schema import Config
from slurm_gcp.state.day_sums import DAY, NAMES
from slurm_gcp.state.spend import Only, Period
from slurm_gcp.state.store import State
from slurm_gcp.state.usage import MAX_AGE

# In place of a job's names. Slurm's own have no parentheses.
IDLE, WARM = "(idle)", "(warm)"
_HOUR = 3600
_DAYS_A_PASS = 3
# Sums of many times leave a little over when they are subtracted.
_ROUNDING = 1e-6


@dataclass(slots=True)
class Tally:
    """Times are hours. `cost` covers the priced ones alone."""

    vms: int = 0
    booting: float = 0
    busy: float = 0
    idle: float = 0
    shared: float = 0
    unpriced: float = 0
    cost: float = 0
    # The part of `cost` that is for the `idle` hours.
    idle_cost: float = 0

    @classmethod
    def of(cls, figures: Sequence[float]) -> "Tally":
        return cls(round(figures[0]), *figures[1:])

    @property
    def hours(self) -> float:
        return self.booting + self.busy + self.idle

    def add(self, other: "Tally") -> None:
        for name in _FIGURES:
            setattr(self, name, getattr(self, name) + getattr(other, name))


_FIGURES = [figure.name for figure in fields(Tally)]


@dataclass
class Spending:
    rows: defaultdict[tuple[str, ...], Tally] = field(default_factory=lambda: defaultdict(Tally))
    # Machine types and provisioning models.
    unpriced: set[tuple[str, str]] = field(default_factory=set)
    # Whether some VM is charged whole to its first job, as releases before shares did.
    has_whole_vms: bool = False


def spending(
    config: Config,
    state: State,
    period: Period,
    by: Sequence[str],
    only: Only,
    *,
    with_idle: bool = True,
) -> Spending:
    """Group by these of account, user, partition, job and nodeset. Idle time has only the last.

    Without `with_idle`, the idle and warm rows are incomplete, and the caller must drop them.
    """
    result, (since, until, now) = Spending(), period
    with state.database.snapshot():
        days = {} if "job" in (*by, *only) else state.day_sums.days(since, min(until, now))
        for row in state.day_sums.rows(days, by, only.get("account", ())) if days else ():
            result.rows[row[: len(by)]].add(Tally(*row[len(by) :]))
        for unpriced, has_whole_vms in days.values():
            result.unpriced.update(map(tuple, unpriced))
            result.has_whole_vms |= has_whole_vms
        for start, end in zip([since, *days], [*(ends - DAY for ends in days), until], strict=True):
            if start < end:
                part = Period(start, end, now)
                _add_records(
                    result, config, state, part, by, only, first=start == since, with_idle=with_idle
                )
    return result


def sum_days(config: Config, state: State) -> None:
    """Sum a few of the days that nothing is likely to change any more, the latest first."""
    begins, settled = state.shares.record_begins(), state.shares.settled()
    if begins is None or settled is None:
        return
    begins = max(begins, settled - MAX_AGE + DAY)
    known = state.day_sums.days(0, settled)
    every = range(int((settled - DAY) // DAY * DAY), int(begins), -DAY)
    for ends in [ends for ends in every if ends not in known][:_DAYS_A_PASS]:
        day = Spending()
        _add_records(day, config, state, Period(ends - DAY, ends, settled), NAMES, {}, first=False)
        rows = ((*names, *astuple(tally)) for names, tally in day.rows.items())
        state.day_sums.put(ends, rows, [sorted(day.unpriced), day.has_whole_vms])


def _add_records(
    result: Spending,
    config: Config,
    state: State,
    period: Period,
    by: Sequence[str],
    only: Only,
    *,
    first: bool,
    with_idle: bool = True,
) -> None:
    """A VM counts in the part of a period in which it was made, or else in the `first`."""
    columns = [key for key in by if key != "nodeset"]
    # By nodeset and exclusiveness: the VMs' time once they had booted, less the jobs' shares.
    left: defaultdict[tuple[str, bool], Tally] = defaultdict(Tally)

    def row(names: Sequence[str], nodeset: str) -> Tally:
        known = dict(zip(columns, names, strict=False), nodeset=nodeset)
        return result.rows[tuple(known.get(key, IDLE) for key in by)]

    def charge(
        tally: Tally, hours: float, cost: float, unpriced: str | None, exclusive: bool
    ) -> float:
        if unpriced:
            machine_type, _, model = unpriced.partition(" ")
            if (typed := config.price(machine_type, model)) is None:
                result.unpriced.add((machine_type, model))
                tally.unpriced += hours
            cost = hours * (typed or 0)
        tally.cost += cost
        tally.shared += 0 if exclusive else hours
        return cost

    with state.database.snapshot():
        for vms in state.spend.of_vms(period, columns, only, with_idle=with_idle):
            booting, up, busy = vms.booting / _HOUR, vms.up / _HOUR, vms.busy / _HOUR
            payer = row(vms.names if vms.for_a_job or not vms.split else (), vms.nodeset)
            payer.vms += vms.vms if first else vms.new_vms
            payer.booting += booting
            charge(payer, booting, vms.boot_cost, vms.unpriced, vms.exclusive)
            rest = left[vms.nodeset, vms.exclusive] if vms.split else payer
            rest.busy += busy
            rest.idle += up - busy
            cost = charge(rest, up, vms.up_cost, vms.unpriced, vms.exclusive)
            rest.idle_cost += cost * (1 - busy / up) if up else 0
            result.has_whole_vms |= not vms.split and bool(up)
        for nodeset, exclusive, cost in state.spend.of_price_changes(period):
            left[nodeset, exclusive].add(Tally(cost=cost, idle_cost=cost))
        for jobs in state.spend.of_jobs(period, columns, only):
            hours, holder = jobs.seconds / _HOUR, row(jobs.names, jobs.nodeset)
            holder.busy += hours
            cost = charge(holder, hours, jobs.cost, jobs.unpriced, jobs.exclusive)
            rest = left[jobs.nodeset, jobs.exclusive]
            rest.add(Tally(idle=-hours, idle_cost=-cost))
            charge(rest, -hours, -jobs.cost, jobs.unpriced, jobs.exclusive)
        for spares in () if only else state.spend.of_spares(period):
            booting, idle = spares.booting / _HOUR, spares.idle / _HOUR
            warm = row([WARM] * len(columns), spares.nodeset)
            # These hours move from the idle row to the warm one.
            moves = [(1, warm, warm)]
            moves += [(-1, row((), spares.nodeset), left[spares.nodeset, spares.exclusive])]
            for sign, of_boot, of_rest in moves:
                kind = spares.unpriced, spares.exclusive
                of_boot.booting += sign * booting
                charge(of_boot, sign * booting, sign * spares.boot_cost, *kind)
                of_rest.idle += sign * idle
                of_rest.idle_cost += charge(of_rest, sign * idle, sign * spares.idle_cost, *kind)

    for (nodeset, _), rest in left.items():
        if rest.idle > _ROUNDING and not only:
            row((), nodeset).add(rest)
