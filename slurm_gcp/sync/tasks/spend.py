"""Keeping prices fresh, and the jobs' shares and the budgets' readings up to date."""

import logging
from collections.abc import Sequence

from slurm_gcp import clock
from slurm_gcp.config.names import node_number
from slurm_gcp.limits import budget_upkeep, budgets, metering, prices, spending
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.slurm_texts import OVER_BUDGET
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import service
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task, every_pass

log = logging.getLogger(__name__)

_FRESH = 86400
_RETRY = 3600
_TRIED = "prices_tried"


def update(site: Site, snapshot: Snapshot, _: Sequence[Step[None]]) -> None:
    began, settled = clock.now(), site.state.shares.settled()
    jobs = None if snapshot.slurm_error else metering.update(site, snapshot.all_instances())
    spending.sum_days(site.config, site.state)
    budgets.keep_readings(site)
    if site.config.budgets and jobs is not None:
        standings = budgets.standings(site)
        budget_upkeep.renew_commitments(site, standings, jobs, began)
        taken = budget_upkeep.nodes_slipped_onto(site, standings, jobs, settled or began)
        _retire(site, [name for name in taken if _may_retire(site, snapshot, name)])


def _may_retire(site: Site, snapshot: Snapshot, name: str) -> bool:
    node, nodeset = snapshot.nodes.get(name), site.config.nodeset.get(site.nodeset_name(name))
    dynamic = nodeset and node_number(name) >= nodeset.node_count_static
    return bool(dynamic and node and node.up and not (node.told_to_go or node.drained))


def _retire(site: Site, names: list[str]) -> None:
    if names and (marked := service.power_down_when_idle(site, names, OVER_BUDGET)):
        site.record("retire", marked, "to power down, since a job with a spent budget got onto it")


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
