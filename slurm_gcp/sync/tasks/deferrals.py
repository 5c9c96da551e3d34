"""Letting jobs start that a limit refused, once there is room."""

from collections.abc import Sequence

from more_itertools import map_reduce

from slurm_gcp.limits import charging
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.history import Deferral
from slurm_gcp.policy import charges
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot

_IDLE_OFFERED = "idle_nodes_offered"


def lift(site: Site, snapshot: Snapshot) -> list[Job]:
    """Let jobs start that a limit refused and that now fit, in Slurm's order. Return them."""
    state = site.state
    deferrals = state.deferrals.all()
    # By id, since the snapshot folds an array's pending tasks together.
    refused = site.slurm.jobs(states="PENDING", ids=[each.job for each in deferrals if each.need])
    pending = {job.id: job for job in refused}
    over = [each for each in deferrals if each.until < snapshot.now]
    waiting = [e for e in deferrals if e.need and e.job in pending and e.holds_back(pending[e.job])]
    waiting.sort(key=lambda each: (-pending[each.job].priority, each.job))
    fitting = _fitting(site, snapshot, [(each, pending[each.job]) for each in waiting])
    jobs = [pending[each.job] for each in fitting]
    if jobs and not site.dry_run:
        site.slurm.set_start(jobs, None)
        for each in fitting:
            site.record_for_job(
                "admitted", pending[each.job], each.nodeset, "there is room under the limits now"
            )
    if done := [*over, *fitting]:
        with state.database.transaction():
            # A job may have been refused again already, and that deferral must stand.
            current = {each.job: each for each in state.deferrals.all()}
            state.deferrals.remove(each.job for each in done if current.get(each.job) == each)
    return jobs


def _fitting(
    site: Site, snapshot: Snapshot, waiting: Sequence[tuple[Deferral, Job]]
) -> list[Deferral]:
    if not waiting:
        return []
    state = site.state
    idle = map_reduce(
        (
            name
            for name, node in snapshot.nodes.items()
            if node.up and not (node.busy or node.out_of_service) and name in snapshot.instances
        ),
        site.nodeset_name,
    )
    queued = {str(job.id) for job in snapshot.jobs}
    fitting, woken = [], []
    with state.ledger(charges.maxima(site.config)) as ledger:
        offered = {k: v for k, v in (state.notes.get(_IDLE_OFFERED) or {}).items() if k in queued}
        # The parts of a heterogeneous job share one need, and start together.
        for parts in map_reduce(waiting, lambda each: each[1].whole_id).values():
            deferral, job = parts[0]
            assert deferral.need
            queue, resources, pool = deferral.need
            if len(parts) == 1:
                # It may have shared a node with another account's job, which was the one refused.
                queue = charging.scope_for(site, deferral.nodeset, job)
            # Idle VMs need no room. If the job was woken for these before, it cannot use them.
            spare = idle.get(deferral.nodeset, [])
            offer, size = hostlist.fold(spare[: resources["nodes"]]), resources["nodes"]
            reused = 0 if offered.get(str(job.id)) == offer else min(size, len(spare))
            rest = {name: amount * (size - reused) // size for name, amount in resources.items()}
            # Each job that is woken takes its room from those behind it.
            owner = f"woken/{job.id}"
            if reused < size and ledger.admit_all(owner, queue, [owner], rest, pool):
                continue
            if reused:
                offered[str(job.id)] = offer
                del spare[:reused]
            woken.append(owner)
            fitting += [each for each, _ in parts]
        for owner in woken:
            ledger.remove_owner(owner)
        state.notes.put(_IDLE_OFFERED, offered)
    return fitting
