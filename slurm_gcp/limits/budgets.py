"""How each budget stands."""

from collections.abc import Iterable, Iterator
from functools import cache

from slurm_gcp import clock
from slurm_gcp.limits import accounts, readings
from slurm_gcp.model.budgets import Reading, Standing
from slurm_gcp.model.months import month_of
from slurm_gcp.model.text import clock_time, some_of
from slurm_gcp.site import Site
from slurm_gcp.state.spend import Period


def standings(site: Site, asking: Iterable[str] = ()) -> list[Standing]:
    """`asking` has accounts that may be too new to be in the tree that we remember."""
    now, budgets = clock.now(), site.config.budgets
    by_account = any(budget.accounts for budget in budgets.values())
    tree = accounts.parents(site, asking) if by_account else {}

    @cache
    def reading(start: float, end: float) -> Reading:
        return readings.read(site, Period(start, end, now))

    found = []
    for name, budget in budgets.items():
        start, end = budget.dates(now)
        covered = accounts.with_sub_accounts(budget.accounts, tree or {}) or None
        spent, unpriced = (
            sum(value for key, value in figures.items() if covered is None or key in covered)
            for figures in (reading(start, end).cost, reading(start, end).unpriced_hours)
        )
        known_since, gaps = readings.known_since(site, start, end), _gaps(site, start, end, now)
        unknown = list(_unknown(start, known_since, gaps, unpriced))
        if covered and tree is None:
            unknown.append("Its sub-accounts are not known, since sacctmgr fails.")
        terms = (budget.warn_at, budget.safe, start, end, start <= now < end, covered)
        found.append(
            Standing(name, budget.amount, spent, *terms, unpriced, known_since, tuple(unknown))
        )
    return found


def keep_readings(site: Site) -> None:
    now, budgets = clock.now(), site.config.budgets
    periods = {month_of(now), *(budget.dates(now) for budget in budgets.values())}
    readings.keep(site, sorted(periods), in_file=bool(budgets))


def _gaps(site: Site, start: float, end: float, now: float) -> list[tuple[float, float]]:
    store, carried = site.state.shares, readings.carried(site, start, end)
    if carried is None:
        return store.gaps(start, end)
    first = store.first_settled() or now
    lost = [(carried.upto, first)] if carried.upto < min(first, end) else []
    return lost + [
        (max(since, carried.upto), until) for since, until in store.gaps(carried.upto, end)
    ]


def _unknown(
    start: float, known_since: float, gaps: list[tuple[float, float]], unpriced: float
) -> Iterator[str]:
    if known_since > start:
        yield (
            f"What was spent before {clock_time(known_since)} is not known: "
            "the record in slurm_state_dir begins then."
        )
    if gaps:
        times = some_of((f"from {clock_time(a)} to {clock_time(b)}" for a, b in gaps), 3)
        yield (
            f"What was spent {times} is not fully known: "
            "sync did not run here, or its record was lost."
        )
    if unpriced:
        yield f"It leaves out {unpriced:,.2f} VM hours that have no price. Run `slurm-gcp prices`."
