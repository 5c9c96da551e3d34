"""Keeping the records true: each VM's life, the ledger, and what jobs have been told."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from slurm_gcp.capacity import charges
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.fleet import accounts, boots, closures, flex
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cloud import Reservation, region_of
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.history import Deferral
from slurm_gcp.slurm import comments
from slurm_gcp.sync.observe import Snapshot, claimed

# After a longer gap between passes, nobody knows what a node did meanwhile.
_LONGEST_SAMPLE = 300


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
    state, instances = site.state, snapshot.all_instances()
    live = accounts.entries(site, instances, snapshot.usage)
    reservations = _reservations(site)
    settled = {each.invocation for each in snapshot.dead_claims}
    with state.ledger(charges.maxima(site.config)) as ledger:
        # Resumes have gone on since the listing. Those that finished have recorded their VMs.
        keep = snapshot.launching | claimed(
            e for e in state.locks.claims() if e.invocation not in settled
        )
        keep |= claimed(e for e in state.attempts.unfinished() if e not in snapshot.ended_attempts)
        keep |= state.usage.nodes_besides([*snapshot.usage, *(each.id for each in instances)])
        keep |= {node for group in snapshot.groups for node in flex.queued_nodes(group)}
        if snapshot.doubts:
            keep |= {each.key for each in ledger.entries()} - snapshot.instances.keys()
        accounts.replay(site, ledger, live, keep, complete=not snapshot.doubts)
        for reservation, zone in reservations:
            accounts.resize_pool(ledger, reservation, zone)


def _reservations(site: Site) -> list[tuple[Reservation, str]]:
    named = set()
    for nodeset in managed_nodesets(site.config):
        own = nodeset.zone_policy_allow
        own = tuple(zone for zone in own if zone not in nodeset.zone_policy_deny)
        named.add((nodeset.reservation_name, own))
        named.update((each.reservation_name, each.zones or own) for each in nodeset.fallback)
    found = []
    for name, zones in named:
        with suppress(CloudError):  # Doctor and the next launch say what is wrong with it.
            if name and zones:
                found.append((site.cloud.catalog.reservation(name, zones[0], quiet=True), zones[0]))
    return found


def lift_deferrals(site: Site, snapshot: Snapshot) -> list[Job]:
    """Let jobs start that a limit refused and that now fit, in Slurm's order. Return them."""
    state = site.state
    pending = {job.id: job for job in snapshot.jobs if job.state == "PENDING"}
    deferrals = state.deferrals.all()
    over = [each for each in deferrals if each.until < snapshot.now]
    waiting = [e for e in deferrals if e.need and e.job in pending and e.holds_back(pending[e.job])]
    waiting.sort(key=lambda each: (-pending[each.job].priority, each.job))
    fitting = _fitting(site, snapshot, waiting)
    jobs = [pending[each.job] for each in fitting]
    if jobs and not site.dry_run:
        site.slurm.set_start(jobs, None)
        for each in fitting:
            site.record_for_job(
                "admitted", pending[each.job], each.nodeset, "there is room under the limits now"
            )
    state.deferrals.remove([*(each.job for each in over), *(job.id for job in jobs)])
    return jobs


def _fitting(site: Site, snapshot: Snapshot, waiting: Sequence[Deferral]) -> list[Deferral]:
    if not waiting:
        return []
    idle = Counter(
        site.nodeset_name(name)
        for name, node in snapshot.nodes.items()
        if node.up and not (node.busy or node.down or node.drained) and name in snapshot.instances
    )
    fitting = []
    with site.state.ledger(charges.maxima(site.config)) as ledger:
        for each in waiting:
            assert each.need
            queue, resources, pool = each.need
            # VMs that stand idle need no room. Otherwise, each job that is woken takes some.
            if idle[each.nodeset] >= resources["nodes"]:
                idle[each.nodeset] -= resources["nodes"]
            elif ledger.admit_all(
                f"woken/{each.job}", queue, [f"woken/{each.job}"], resources, pool
            ):
                continue
            fitting.append(each)
        for each in fitting:
            ledger.remove_owner(f"woken/{each.job}")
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
