"""Keeping prices fresh, and the jobs' shares and the budgets' readings up to date."""

import logging

from slurm_gcp import clock
from slurm_gcp.limits import budgets, metering, prices, spending
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.text import clock_time
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot

log = logging.getLogger(__name__)

_FRESH = 86400
_RETRY = 3600
_TRIED = "prices_tried"


def update(site: Site, snapshot: Snapshot) -> None:
    if not snapshot.slurm_error:
        metering.update(site, snapshot.all_instances())
    spending.sum_days(site.config, site.state)
    budgets.keep_readings(site)


def refresh_prices(site: Site) -> None:
    """Fetch the catalogue daily, if somebody has fetched it once."""
    known, notes = site.state.prices.content, site.state.notes
    if known is None or site.dry_run or notes.get(_TRIED, max_age=_RETRY):
        return
    if 0 <= clock.now() - known.fetched < _FRESH and prices.covers(known, site.config):
        return
    notes.put(_TRIED, True)
    try:
        prices.fetch(site)
    except CloudError as error:
        # No VM or job is the worse for it, so the pass has no problem.
        log.warning("Keeping the prices of %s: %s", clock_time(known.fetched), error)
