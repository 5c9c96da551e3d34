"""Keeping prices fresh, and the jobs' shares and the budgets' readings up to date."""

import logging
from collections.abc import Sequence

from slurm_gcp import clock
from slurm_gcp.limits import budgets, metering, prices, spending
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.text import clock_time
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task, every_pass

log = logging.getLogger(__name__)

_FRESH = 86400
_RETRY = 3600
_TRIED = "prices_tried"


def update(site: Site, snapshot: Snapshot, _: Sequence[Step[None]]) -> None:
    if not snapshot.slurm_error:
        metering.update(site, snapshot.all_instances())
    spending.sum_days(site.config, site.state)
    budgets.keep_readings(site)


def plan_prices(site: Site, snapshot: Snapshot) -> list[Step[float]]:
    """Fetch the catalogue daily, if somebody has fetched it once."""
    known = site.state.prices.content
    if known is None or site.state.notes.get(_TRIED, max_age=_RETRY):
        return []
    is_fresh = 0 <= clock.now() - known.fetched < _FRESH and prices.covers(known, site.config)
    return [] if is_fresh else [Step(known.fetched)]


def fetch_prices(site: Site, snapshot: Snapshot, steps: Sequence[Step[float]]) -> None:
    site.state.notes.put(_TRIED, True)
    try:
        prices.fetch(site)
    except CloudError as error:
        # No VM or job is the worse for it, so the pass has no problem.
        log.warning("Keeping the prices of %s: %s", clock_time(steps[0].subject), error)


SHARES = Task("charge the jobs their shares", every_pass, update, needs_slurm=False)
PRICES = Task("fetch the prices", plan_prices, fetch_prices, needs_slurm=False)
