"""Giving back the nodes of a plan."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.slurm_texts import RECLAIMED
from slurm_gcp.nodes import service
from slurm_gcp.nodes.requeue import restart
from slurm_gcp.nodes.take_down import take_down
from slurm_gcp.policy.reclaim_choice import Work
from slurm_gcp.policy.take_down import Target, VmState
from slurm_gcp.reclaim.exclusions import excluded_nodes
from slurm_gcp.reclaim.plan import ReclaimPlan, is_leaving, observe_fully, still_draining
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

log = logging.getLogger(__name__)

_NOTICE = "requeued, because an administrator reclaimed its node"


@dataclass(slots=True)
class Result:
    reclaimed: list[str] = field(default_factory=list)
    requeued: list[Job] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)


def carry_out(site: Site, shown: ReclaimPlan, *, requeue: bool) -> Result:
    """Act on a plan, which may be minutes old. No job is ended that it did not show."""
    snapshot, result = observe_fully(site), Result()
    work = Work(snapshot.jobs, site.config.reclaim)
    agreed = {job.id for job in shown.work.jobs_on(shown.nodes)}

    def objection(node: str) -> str | None:
        new = [job.handle for job in work.jobs_on([node]) if requeue and job.id not in agreed]
        return work.protection(node) or (f"job {new[0]} has started there since" if new else None)

    result.skipped = {node: why for node in shown.nodes if (why := objection(node))}
    result.skipped |= excluded_nodes(site, snapshot, shown.nodes)
    result.reclaimed = [node for node in shown.nodes if node not in result.skipped]
    hurried = still_draining(site, snapshot, work, result.reclaimed) if requeue else set()
    going = [n for n in result.reclaimed if n in hurried or not is_leaving(snapshot.nodes[n])]
    going = service.power_down_when_idle(site, going, RECLAIMED)
    site.record("reclaimed", going, "reclaimed: to power down when idle", work.jobs_on(going))
    if requeue and going:
        with site.best_effort("requeue the jobs, so their nodes drain instead"):
            # Only now can no other job arrive.
            work = Work(site.slurm.jobs(), site.config.reclaim)
            late = {node: why for node in going if (why := objection(node))}
            for why, nodes in map_reduce(late, late.__getitem__).items():
                site.problems.append(f"{hostlist.fold(nodes)} will drain instead: {why}.")
                log.warning("%s", site.problems[-1])
            _requeue(site, work, [node for node in going if node not in late], result)
    return result


def _requeue(site: Site, work: Work, nodes: Collection[str], result: Result) -> None:
    busy = [node for node in nodes if work.jobs_on([node])]
    targets = dict.fromkeys(busy, Target(VmState.UNWANTED, RECLAIMED))
    taken = take_down(site, targets, lambda _: _NOTICE, agreed={j.id for j in work.jobs_on(busy)})
    result.requeued = jobs = taken.jobs
    message = "reclaimed: its jobs are requeued"
    site.record("requeued", taken.nodes, message, jobs, level=logging.WARNING)
    with site.best_effort("finish requeueing the jobs"):
        restart(site, jobs, {job.id: clock.now() for job in jobs})
