"""Keeping the records true: each VM's life, and the ledger."""

from collections.abc import Sequence
from contextlib import suppress

from slurm_gcp.limits import charging, reconcile
from slurm_gcp.limits.reservations import named_reservations, resize_pool
from slurm_gcp.model.cloud import Instance, Reservation
from slurm_gcp.model.errors import CloudError
from slurm_gcp.nodes import boot_failures
from slurm_gcp.policy import boots, charges
from slurm_gcp.provision import provisional, vms
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task, every_pass

# After a longer gap between passes, nobody knows what a node did meanwhile.
_LONGEST_SAMPLE = 300


def update_usage(site: Site, snapshot: Snapshot, _: Sequence[Step[None]]) -> None:
    log, now, usage = site.state.usage, snapshot.now, snapshot.usage
    instances = snapshot.all_instances()
    unknown = [vm for vm in instances if vm.id not in usage]
    new = [boot_failures.usage_from_labels(site, vm) for vm in unknown]
    listed = {vm.id for vm in instances}
    gone = [
        key
        for key, life in usage.items()
        if key not in listed and not snapshot.is_silent(life.zone)
    ]
    nodes = [(vm, snapshot.nodes[vm.name]) for vm in instances if vm.name in snapshot.nodes]
    with site.state.database.transaction():
        # A resume may have ended since these were listed.
        provisional.identify(site, unknown)
        log.add(new)
        for vm in log.preempted(snapshot.preempted):
            kind = {"nodeset": vm.nodeset, "zone": vm.zone, "machine_type": vm.machine_type}
            site.state.counters.add("preemptions", 1, **kind)
        usage = usage | log.of([life.instance_id for life in new])
        log.revived(vm.id for vm in instances if usage[vm.id].gone and not vm.stopped)
        log.revived(vm.id for vm, n in nodes if usage[vm.id].ended and n.up and not vm.stopped)
        # Without Slurm nothing was done about a lost VM, so the next pass must meet it too.
        if not snapshot.slurm_error:
            log.ended((vm.id for vm in instances if vm.stopped and usage[vm.id].ended is None), now)
            log.gone(gone, now)
        since = max(snapshot.last_pass or now, now - _LONGEST_SAMPLE)
        log.worked(
            (vm.id, seconds)
            for vm, node in nodes
            if node.working and not vm.stopped
            if (seconds := now - max(since, node.slurmd_started or vm.created)) > 0
        )
    unregistered = [(vm, node) for vm, node in nodes if usage[vm.id].registered is None]
    moments = {vm.id: at for vm, node in unregistered if (at := boots.registration(node, vm, now))}
    boot_failures.note_successes(site, moments, usage)
    boot_failures.note_waits(site, snapshot.jobs)


def update_ledger(site: Site, snapshot: Snapshot, _: Sequence[Step[None]]) -> None:
    if snapshot.launching is None:
        return
    state = site.state
    unlisted, unknown = _left_by_dead_resumes(site, snapshot)
    instances = [*snapshot.all_instances(), *unlisted]
    queued = charging.queued_entries(site, snapshot.requests, snapshot.jobs)
    live = charging.with_queued(charging.entries(site, instances, snapshot.usage), queued)
    reservations = _reservations(site)
    settled = {claim.invocation for claim in snapshot.dead_claims}
    with state.ledger(charges.maxima(site.config)) as ledger:
        # Resumes have gone on since the listing: some still run, some died, and some are done.
        keep = snapshot.launching | unknown | {entry.key for entry in queued}
        keep |= claimed(claim for claim in state.locks.claims() if claim.invocation not in settled)
        keep |= claimed(
            attempt
            for attempt in state.attempts.unfinished()
            if attempt not in snapshot.ended_attempts
        )
        keep |= state.usage.nodes_besides({*snapshot.usage, *(vm.id for vm in instances)})
        keep |= _resumed_since(site, snapshot)
        if snapshot.unreachable:
            lives = {life.node: life for life in snapshot.usage.values()}
            unseen = {entry.key for entry in ledger.entries()} - snapshot.instances.keys()
            keep |= {n for n in unseen if snapshot.may_hide_vm(site.config, n, lives.get(n))}
        reconcile.replay(site, ledger, live, keep, complete=not snapshot.unreachable)
        for reservation, zone in reservations:
            resize_pool(ledger, reservation, zone)


def _left_by_dead_resumes(site: Site, snapshot: Snapshot) -> tuple[list[Instance], set[str]]:
    """Look up what a killed resume may have made, since a listing can lag and nothing records it.

    Return the VMs that the listing missed, and the nodes that could not be looked up.
    """
    nodes = claimed(snapshot.dead_claims) | claimed(snapshot.ended_attempts)
    found, unknown = vms.of_nodes(site, nodes - snapshot.instances.keys())
    return [vm for vm in found if vms.is_ours(site, vm)], set(unknown)


def _resumed_since(site: Site, snapshot: Snapshot) -> set[str]:
    resumes = site.state.events.after(snapshot.last_event, "resume")
    return {node for event in resumes for node in hostlist.expand(event.nodes)}


def _reservations(site: Site) -> list[tuple[Reservation, str]]:
    found = []
    for name, zone in named_reservations(site):
        with suppress(CloudError):  # Doctor and the next launch say what is wrong with it.
            found.append((site.cloud.catalog.reservation(name, zone, quiet=True), zone))
    return found


USAGE = Task("record the VMs", every_pass, update_usage, needs_slurm=False)
LEDGER = Task(
    "count the VMs against the limits",
    every_pass,
    update_ledger,
    needs_slurm=False,
    writes_only_database=True,
)
