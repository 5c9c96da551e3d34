"""Keeping jobs in Slurm's queue while a limit or a quota has no room for them.

Without a daemon, a job may be placed and refused once. From then on it, and every other pending job
under the same limit, is kept off the nodes that would need more room. Resume does that when it
refuses a job, and sync on every pass.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.limits import kept_room, quota_ceilings
from slurm_gcp.model.cluster import Cooldown, Job
from slurm_gcp.model.launch import Failure, Kept
from slurm_gcp.model.slurm_texts import MAKING_ROOM
from slurm_gcp.nodes import comments, cooldowns, service
from slurm_gcp.policy import slices
from slurm_gcp.policy.after_failure import impact, waits_for_room
from slurm_gcp.site import Site

if TYPE_CHECKING:
    from slurm_gcp.policy.job_restrictions import Change

_LONGEST_REFUSAL = 5


class Waiting(NamedTuple):
    changes: "Sequence[Change]" = ()
    kept: Sequence[Kept] = ()
    # Idle VMs to give up, because a job that cannot use them needs their room.
    in_the_way: Sequence[str] = ()


def may_apply(site: Site, jobs: Collection[Job]) -> bool:
    """Whether any of these jobs could need a restriction, or need one lifted."""
    pending = [job for job in jobs if job.state == "PENDING"]
    if pending and (site.config.has_limits or site.config.budgets or quota_ceilings.current(site)):
        return True
    old = {deferral.job for deferral in site.state.deferrals.all() if deferral.need}
    return any(job.saved.checksum or job.saved.start or job.id in old for job in pending)


def plan(site: Site, refused: Mapping[int, int] | None = None) -> Waiting:
    # Slow to import, and most resumes refuse nothing.
    from slurm_gcp.limits import demand
    from slurm_gcp.policy import job_restrictions, room

    pending, supply = demand.read(site, refused or {})
    by_id = {found.demand.job.id: found for found in pending}
    rulings, kept, in_the_way = room.plan((found.demand for found in pending), supply)
    if slices.any_in(site.config):
        # Room for part of a TPU slice is of no use.
        rulings = [
            ruling._replace(excluded=frozenset(slices.whole(site.config, ruling.excluded)))
            for ruling in rulings
        ]
    put_off, now = set(job_restrictions.too_deep(rulings)), clock.now()
    changes = (
        job_restrictions.change(ruling, *by_id[ruling.demand.job.id][1:], put_off, now)
        for ruling in rulings
    )
    return Waiting([change for change in changes if change], kept, in_the_way)


def update(site: Site, refused: Mapping[int, int] | None = None) -> Waiting:
    """Bring the pending jobs' restrictions up to date, and return what was done."""
    from slurm_gcp.nodes import restrictions

    with comments.editing(site):
        waiting = plan(site, refused)
        kept_room.save(site, waiting.kept)
        restrictions.write(site, waiting.changes)
    service.power_down_when_idle(site, waiting.in_the_way, MAKING_ROOM)
    return waiting


def forget_quotas(site: Site, nodesets: Collection[str]) -> list[Job]:
    """Let the jobs try again that these nodesets' quotas were too small for, and return them."""
    if quota_ceilings.current(site).keys().isdisjoint(nodesets):
        return []
    quota_ceilings.forget(site, nodesets)
    waiting = plan(site) if site.dry_run else update(site)
    return [change.job for change in waiting.changes if change.woken]


@contextmanager
def refusing(
    site: Site, failures: Mapping[str, Failure], jobs: Sequence[Job]
) -> Iterator[Callable[[Sequence[Job]], object]]:
    """Wrap the take-down of failed nodes. Yield what to call before the requeued jobs may start."""
    for why, node in {why: node for node, why in failures.items() if why.quotas}.items():
        quota_ceilings.learn(site, site.config.nodeset[site.nodeset_name(node)], why)
    failed = impact(failures, jobs).failed_jobs
    refused = {j.id: len(j.nodes) for j in jobs if j.id in failed and waits_for_room(failed[j.id])}

    def keep_waiting(back: Sequence[Job]) -> None:
        # A job that was restricted to the nodeset that has now failed needs another.
        if any(job.id in refused or job.saved.checksum for job in back):
            update(site, refused)

    with ExitStack() as stack:
        if refused:
            # Slurm 22.05 would place the job again in the moment before it is restricted.
            nodesets = managed_nodesets(site.config)
            nodes = [node for nodeset in nodesets for node in node_names(site.config, nodeset)]
            moment = Cooldown("refusal", os.urandom(4).hex(), nodes, clock.now() + _LONGEST_REFUSAL)
            stack.enter_context(cooldowns.temporarily(site, [moment]))
        yield keep_waiting
