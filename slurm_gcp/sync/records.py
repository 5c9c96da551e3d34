"""Keeping the records true: each VM's life, the ledger, and what jobs have been told."""

import time
from collections.abc import Sequence
from contextlib import suppress

from more_itertools import map_reduce

from slurm_gcp.capacity import charges
from slurm_gcp.fleet import books, boots, charging, closures, vms
from slurm_gcp.fleet.launches import claimed
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cloud import Instance, Reservation, region_of
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.history import Deferral
from slurm_gcp.slurm import comments, hostlist
from slurm_gcp.sync.observe import Snapshot

# After a longer gap between passes, nobody knows what a node did meanwhile.
_LONGEST_SAMPLE = 300
_IDLE_OFFERED = "idle_nodes_offered"


def update_usage(site: Site, snapshot: Snapshot, last_pass: float | None) -> None:
    log, now, usage = site.state.usage, snapshot.now, snapshot.usage
    instances = snapshot.all_instances()
    new = [boots.usage_from_labels(site, each) for each in instances if each.id not in usage]
    listed = {each.id for each in instances}
    gone = [
        key
        for key, each in usage.items()
        if key not in listed and region_of(each.zone) not in snapshot.doubts
    ]
    nodes = [(vm, snapshot.nodes[vm.name]) for vm in instances if vm.name in snapshot.nodes]
    with site.state.database.transaction():
        log.add(new)
        usage = usage | log.of([each.instance_id for each in new])
        log.revived(vm.id for vm in instances if not vm.stopped and usage[vm.id].gone)
        log.revived(vm.id for vm, n in nodes if n.up and not vm.stopped and usage[vm.id].ended)
        # Without Slurm nothing was done about a lost VM, so the next pass must meet it too.
        if not snapshot.slurm_error:
            log.ended((e.id for e in instances if e.stopped and usage[e.id].ended is None), now)
            log.gone(gone, now)
        since = max(last_pass or now, now - _LONGEST_SAMPLE)
        log.worked(
            (vm.id, seconds)
            for vm, node in nodes
            if node.working and not vm.stopped
            if (seconds := now - max(since, node.slurmd_started or vm.created)) > 0
        )
    unregistered = [(vm, node) for vm, node in nodes if usage[vm.id].registered is None]
    moments = {vm.id: at for vm, node in unregistered if (at := boots.registration(node, vm, now))}
    boots.note_successes(site, moments, usage)


def update_ledger(site: Site, snapshot: Snapshot) -> None:
    if snapshot.launching is None:
        return
    state = site.state
    unlisted, unknown = _left_by_dead_resumes(site, snapshot)
    instances = [*snapshot.all_instances(), *unlisted]
    queued = charging.queued_entries(site, snapshot.groups, snapshot.jobs)
    live = charging.with_queued(charging.entries(site, instances, snapshot.usage), queued)
    reservations = _reservations(site)
    settled = {each.invocation for each in snapshot.dead_claims}
    with state.ledger(charges.maxima(site.config)) as ledger:
        # Resumes have gone on since the listing: some still run, some died, and some are done.
        keep = snapshot.launching | unknown | {each.key for each in queued}
        keep |= claimed(e for e in state.locks.claims() if e.invocation not in settled)
        keep |= claimed(e for e in state.attempts.unfinished() if e not in snapshot.ended_attempts)
        keep |= state.usage.nodes_besides([*snapshot.usage, *(each.id for each in instances)])
        keep |= _resumed_since(site, snapshot.now)
        if snapshot.doubts:
            keep |= {each.key for each in ledger.entries()} - snapshot.instances.keys()
        books.replay(site, ledger, live, keep, complete=not snapshot.doubts)
        for reservation, zone in reservations:
            books.resize_pool(ledger, reservation, zone)


def _left_by_dead_resumes(site: Site, snapshot: Snapshot) -> tuple[list[Instance], set[str]]:
    """Look up what a killed resume may have made, since a listing can lag and nothing records it.

    Return the VMs that the listing missed, and the nodes that could not be looked up.
    """
    nodes = claimed(snapshot.dead_claims) | claimed(snapshot.ended_attempts)
    found, unknown = vms.of_nodes(site, nodes - snapshot.instances.keys())
    return [each for each in found if vms.is_ours(site, each)], set(unknown)


def _resumed_since(site: Site, moment: float) -> set[str]:
    return {
        node
        for nodeset in site.config.nodeset
        for event in site.state.events.of_nodeset(nodeset, moment)
        # An event from the future means that the clock was stepped back.
        if event.kind == "resume" and event.time <= time.time()
        for node in hostlist.expand(event.nodes)
    }


def _reservations(site: Site) -> list[tuple[Reservation, str]]:
    found = []
    for name, zone in books.named_reservations(site):
        with suppress(CloudError):  # Doctor and the next launch say what is wrong with it.
            found.append((site.cloud.catalog.reservation(name, zone, quiet=True), zone))
    return found


def lift_deferrals(site: Site, snapshot: Snapshot) -> list[Job]:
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
            if node.up
            and not (node.busy or node.down or node.drained)
            and name in snapshot.instances
        ),
        site.nodeset_name,
    )
    queued = {str(job.id) for job in snapshot.jobs}
    fitting, woken = [], []
    with state.ledger(charges.maxima(site.config)) as ledger:
        offered = {k: v for k, v in (state.notes.get(_IDLE_OFFERED) or {}).items() if k in queued}
        # The parts of a heterogeneous job share one need, and start together.
        for parts in map_reduce(waiting, lambda each: each[1].het_id or each[1].id).values():
            deferral, job = parts[0]
            assert deferral.need
            queue, resources, pool = deferral.need
            if len(parts) == 1:
                # It may have shared a node with another account's job, which was the one refused.
                queue = charging.queue_for(site, deferral.nodeset, job)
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


def update_comments(site: Site, snapshot: Snapshot) -> None:
    started = [
        j for j in snapshot.jobs if j.state == "RUNNING" and comments.our_text(j.admin_comment)
    ]
    if started:
        # Read again, since this pass may just have requeued one and told it why.
        site.slurm.tell(site.slurm.jobs(states="RUNNING", ids=[job.id for job in started]), "")
    if not snapshot.unknown_closures:
        closures.tell_waiting_jobs(site, snapshot.closures, snapshot.jobs)
    waiting = [job for job in snapshot.jobs if job.state == "CONFIGURING"]
    for group in snapshot.groups:
        for request in group.requests:
            theirs = [
                job for job in waiting if request.queued and set(request.nodes) & set(job.nodes)
            ]
            text = f"queued for flex-start capacity as {group.name}. {request.trouble}"
            site.slurm.tell(theirs, text)
