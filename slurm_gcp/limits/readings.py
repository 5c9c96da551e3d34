"""What each account has spent in a period: quickly, and even if the database has been lost.

Sync keeps a sum of all but the last hour or two in the database, and its latest reading in a file.
"""

from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.limits.spending import spending
from slurm_gcp.model.budgets import Reading
from slurm_gcp.site import Site
from slurm_gcp.state.shares import PRICED
from slurm_gcp.state.spend import Period

_SUMS = "spend_sums"
# A VM can be recorded, priced or found to have booted a little after the fact.
_UNSURE = 3600


def read(site: Site, period: Period) -> Reading:
    since, until, now = period
    earlier = carried(site, since, until) or Reading(since, since)
    kept = (
        kept for kept in _sums(site) if kept.start == earlier.upto and kept.upto <= min(until, now)
    )
    if summed := max(kept, key=lambda reading: reading.upto, default=None):
        earlier = _joined(earlier, summed)
    return _joined(earlier, _from_records(site, Period(earlier.upto, until, now)))


def carried(site: Site, since: float, until: float) -> Reading | None:
    """Return the period's last reading from before the database was lost or put back."""
    found = (
        replace(reading, carried=True)
        for reading in site.state.readings.content or ()
        if reading.start == since and reading.upto <= until
        if reading.carried or _database_missed(site, reading.upto)
    )
    return max(found, key=lambda reading: reading.upto, default=None)


def known_since(site: Site, since: float, until: float) -> float:
    """Return from when in the period its spend is on record."""
    begins = site.state.shares.record_begins() or clock.now()
    base = carried(site, since, until)
    return min(until, max(since, base.known_since if base else begins))


def keep(site: Site, periods: Collection[tuple[float, float]], *, in_file: bool) -> None:
    """Renew the sums of these periods when they are due."""
    state, settled = site.state, site.state.shares.settled()
    if settled is None:
        return
    periods = [(since, until) for since, until in periods if since < settled]
    bases = {period: carried(site, *period) for period in periods}
    known, sums = _sums(site), []
    for (since, until), base in bases.items():
        start, upto = base.upto if base else since, min(until, settled - _UNSURE)
        due = min(until, upto - _UNSURE)
        if fresh := [kept for kept in known if kept.start == start and due <= kept.upto <= until]:
            sums.append(max(fresh, key=lambda reading: reading.upto))
        elif start < upto:
            sums.append(_from_records(site, Period(start, upto, settled)))
    if sums != known:
        note = {"priced": state.notes.get(PRICED), "sums": msgspec.to_builtins(sums)}
        state.notes.put(_SUMS, note)
    if in_file:
        latest = [
            replace(read(site, Period(*period, settled)), known_since=known_since(site, *period))
            for period in periods
        ]
        if not state.database.trouble:
            state.readings.write([*filter(None, bases.values()), *latest])


def _database_missed(site: Site, moment: float) -> bool:
    store = site.state.shares
    settled, begins = store.settled(), store.first_settled()
    if settled is None or begins is None:
        return True
    gaps = store.gaps(0, settled)
    return not begins <= moment <= settled or any(start < moment < end for start, end in gaps)


def _sums(site: Site) -> list[Reading]:
    note = site.state.notes.get(_SUMS)
    if not note or note["priced"] != site.state.notes.get(PRICED):
        return []
    return msgspec.convert(note["sums"], list[Reading])


def _from_records(site: Site, period: Period) -> Reading:
    upto = max(period.since, min(period.until, period.now))
    reading = Reading(period.since, upto)
    if period.since < upto:
        for (name,), tally in spending(
            site.config, site.state, period, ["account"], {}
        ).rows.items():
            account = name.lower()
            reading.cost[account] = reading.cost.get(account, 0) + tally.cost
            if tally.unpriced > 1e-9:
                before = reading.unpriced_hours.get(account, 0)
                reading.unpriced_hours[account] = before + tally.unpriced
    return reading


def _joined(first: Reading, second: Reading) -> Reading:
    def summed(one: dict[str, float], other: dict[str, float]) -> dict[str, float]:
        return {key: one.get(key, 0) + other.get(key, 0) for key in one | other}

    cost = summed(first.cost, second.cost)
    return Reading(
        first.start, second.upto, cost, summed(first.unpriced_hours, second.unpriced_hours)
    )
