"""One snapshot of Slurm, the cloud and which launches are running. What cannot be read is noted."""

import logging
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets, nodeset_of, split_name
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import PROVISIONAL, Listing, region_of
from slurm_gcp.model.errors import CloudError, SlurmError, StateError
from slurm_gcp.model.history import Attempt
from slurm_gcp.model.text import some_of
from slurm_gcp.nodes import cooldowns, pauses
from slurm_gcp.policy import slices
from slurm_gcp.provision import provisional, tpu_workers, vms
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.provision.provisioners import capacity_requests
from slurm_gcp.site import Site
from slurm_gcp.sync import gpu_checks, unlisted
from slurm_gcp.sync.snapshot import Snapshot

log = logging.getLogger(__name__)

# How often the whole project is searched, for VMs in regions that no nodeset uses any more.
_SWEEP_EVERY = 600
SWEPT_ZONES = "swept_zones"
# A request that the cloud has no operation for after this long never arrived.
_REQUEST_IN_TRANSIT = 10


def observe(site: Site, meanwhile: Callable[[], object] = lambda: None) -> Snapshot:
    """Read everything, calling `meanwhile` while the cloud is awaited.

    It changes nothing but caches, and the provisional ids in the records.
    """
    snapshot = Snapshot(clock.now(), site.state.events.last())
    # Launches are read first and last, so that one which ends or starts meanwhile is not missed.
    before = _launches(site, snapshot)
    with ThreadPoolExecutor(8) as pool:
        swept = pool.submit(_sweep, site, snapshot)
        usual = _usual_zones(site, snapshot)
        # Before the VMs, so that a request which has just been filled shows its VMs.
        _requests(site, snapshot)
        # The VMs, Slurm and our records are read together, since they will be compared.
        listing = pool.submit(vms.in_zones, site, usual)
        tasks = [pool.submit(read, site, snapshot) for read in (_slurm, _closed_windows)]
        snapshot.usage = site.state.usage.live()
        for name in {life.nodeset for life in snapshot.usage.values()} & site.config.nodeset.keys():
            # The tasks need these later. The catalogue remembers each answer, or its error.
            pool.submit(site.cloud.catalog.template, site.config.nodeset[name].instance_template)
        known = {life.zone for life in snapshot.usage.values()}
        _policies(site, snapshot, set(map(region_of, known)))
        meanwhile()
        elsewhere = vms.in_zones(site, (known | swept.result()) - usual)
        # Of two VMs with one name, the ledger takes the first for the node's.
        _absorb(site, snapshot, listing.result())
        _absorb(site, snapshot, elsewhere)
    for task in tasks:
        task.result()
    if not snapshot.slurm_error:
        pauses.recover_from_reasons(site, snapshot.nodes.values)
    stops = site.state.stops.all()
    snapshot.closed_reasons |= pauses.by_stops(site.config, stops)
    if site.state.database.trouble:
        snapshot.maybe_closed.update(site.config.nodeset)
    trials = (site.state.boots.image(stop.nodeset) for stop in stops if stop.kind != "pause")
    snapshot.trial_nodes = set(slices.whole(site.config, (image.trial_node for image in trials)))
    snapshot.identify(provisional.identify(site, snapshot.all_instances()))
    _tpus(site, snapshot)
    unlisted.find_former(site, snapshot)
    _confirm_missing(site, snapshot)
    _preemptions(site, snapshot)
    snapshot.gpu_failures = gpu_checks.failures(site, snapshot)
    unlisted.doubt_mass_loss(site, snapshot)
    after = _live_claims(site)
    snapshot.launching = None if before is None or after is None else before | after
    return snapshot


def look_again(site: Site, snapshot: Snapshot, names: Collection[str]) -> Snapshot:
    """Return the snapshot with these nodes, their VMs and the launches read afresh."""
    before = _live_claims(site)
    fresh = replace(
        snapshot,
        now=clock.now(),
        instances={},
        foreign_vms={},
        unreachable=dict(snapshot.unreachable),
        silent=set(snapshot.silent),
    )
    known = [vm for name in names for vm in snapshot.instances.get(name, ())]
    _absorb(site, fresh, vms.again(site, known))
    missing = [name for name in names if all(vm.stopped for vm in fresh.instances.get(name, ()))]
    for region, some in vms.by_region(site, missing).items():
        if region:
            _absorb(site, fresh, vms.named(site, some, site.region_zones(region)))
    # Slurm is asked last, since that is the answer which goes stale soonest.
    fresh.jobs = site.slurm.jobs()
    others = {name: node for name, node in snapshot.nodes.items() if name not in names}
    fresh.nodes = others | site.slurm.nodes([name for name in names if name in snapshot.nodes])
    after = _live_claims(site)
    if before is None or after is None or snapshot.launching is None:
        fresh.launching = None
    else:
        fresh.launching = snapshot.launching | before | after
    return fresh


def _slurm(site: Site, snapshot: Snapshot) -> None:
    try:
        nodes = site.slurm.nodes()
        if not nodes:
            raise SlurmError(
                "scontrol shows no node at all. Before Slurm 23.02 it needs PrivateData=cloud."
            )
        snapshot.jobs, snapshot.reservations = site.slurm.jobs(), site.slurm.reservations()
        every = cooldowns.among(snapshot.reservations)
        snapshot.cooldowns = [cooldown for cooldown in every if cooldown.until > snapshot.now]
        snapshot.has_expired_cooldowns = len(every) > len(snapshot.cooldowns)
        snapshot.nodes = nodes
        reported = sum(isinstance(nodeset_of(site.config, name), Nodeset) for name in nodes)
        snapshot.slurm_complete = reported == sum(
            nodeset.size for nodeset in managed_nodesets(site.config)
        )
    except SlurmError as error:
        snapshot.slurm_error = str(error)


def _usual_zones(site: Site, snapshot: Snapshot) -> set[str]:
    """Return the zones of the nodesets' regions."""
    zones: set[str] = set()
    for region in {nodeset.region for nodeset in managed_nodesets(site.config)}:
        try:
            zones.update(site.region_zones(region))
        except CloudError as error:
            snapshot.unreachable[region] = str(error)
    return zones


def _requests(site: Site, snapshot: Snapshot) -> None:
    nodesets = managed_nodesets(site.config)
    try:
        snapshot.requests = capacity_requests(site, nodesets)
    except CloudError as error:
        snapshot.unreachable |= {
            nodeset.region: str(error) for nodeset in nodesets if nodeset.queues_for_capacity
        }
        if any(nodeset.has_slice_groups or nodeset.has_static_groups for nodeset in nodesets):
            snapshot.gaps.append(f"the instance groups: {error}")
    snapshot.silent.update(snapshot.unreachable)


def _tpus(site: Site, snapshot: Snapshot) -> None:
    """List the TPUs' workers. If that fails, only their nodes are in doubt, and not the zone."""
    zones = tpu_workers.zones(site)
    if not zones:
        return
    listing = tpu_workers.in_zones(site, zones)
    cluster = site.config.slurm_cluster_name
    workers = [vm for vm in listing.instances if split_name(cluster, vm.name)]
    _absorb(site, snapshot, Listing(workers, {}))
    snapshot.preempted |= {vm.id for vm in workers if vm.status == "PREEMPTED"}
    in_use = {vm.zone for vm in workers if vms.is_ours(site, vm)}
    tpu_workers.remember_zones(site, in_use)
    tpu_workers.forget_zones(site, zones - in_use - listing.unreachable.keys())
    for zone, error in listing.unreachable.items():
        unlisted.doubt_tpus(site, snapshot, zone, error)


def _sweep(site: Site, snapshot: Snapshot) -> set[str]:
    if (known := site.state.notes.get(SWEPT_ZONES, max_age=_SWEEP_EVERY)) is not None:
        return set(known)
    try:
        found, silent = site.cloud.instances.zones_with(vms.cluster_label(site))
        gap = f"{some_of(sorted(silent))} cannot be reached." if silent else None
    except CloudError as error:
        found, gap = set(), str(error)
    if gap:
        snapshot.unswept = f"the other regions: {gap}"
        log.warning("Could not search %s", snapshot.unswept)
    else:
        site.state.notes.put(SWEPT_ZONES, sorted(found))
    return found


def _absorb(site: Site, snapshot: Snapshot, listing: Listing) -> None:
    for vm in listing.instances:
        if not vms.is_ours(site, vm):
            snapshot.foreign_vms[vm.name] = vm
        elif namesakes := snapshot.instances.get(vm.name):
            namesakes[:] = [
                *(duplicate for duplicate in namesakes if duplicate.id != vm.id),
                vm,
            ]
        else:
            snapshot.instances[vm.name] = [vm]
    for zone, error in listing.unreachable.items():
        snapshot.unreachable[region_of(zone)] = f"{zone} cannot be listed: {error}"
        snapshot.silent.add(zone)


def _confirm_missing(site: Site, snapshot: Snapshot) -> None:
    """Look up the VMs that should be there and were not listed, since a listing can lag."""
    listed = {vm.id for vm in snapshot.all_instances()}
    missing = [
        life
        for key, life in snapshot.usage.items()
        if key not in listed and life.ended is None and not snapshot.is_silent(life.zone)
    ]
    provisional.wait_for_reads(
        vm.created for vm in missing if vm.instance_id.startswith(PROVISIONAL)
    )
    listing = site.cloud.instances.at({(life.zone, life.node) for life in missing})
    _absorb(site, snapshot, listing)
    snapshot.identify(provisional.identify(site, listing.instances))


def _policies(site: Site, snapshot: Snapshot, with_vms: set[str]) -> None:
    regions = {nodeset.region for nodeset in managed_nodesets(site.config)}
    for region in sorted(regions | with_vms):
        try:
            snapshot.policies += site.cloud.policies.in_region(region)
        except CloudError as error:
            # A site that uses no placement need not grant the permission.
            if any(nodeset.enable_placement for nodeset in site.config.nodeset.values()):
                snapshot.gaps.append(f"the placement policies of {region}: {error}")


def _closed_windows(site: Site, snapshot: Snapshot) -> None:
    for nodeset in managed_nodesets(site.config):
        name = nodeset.nodeset_name
        try:
            if nodeset.future_reservation:
                future = site.cloud.catalog.future_reservation(nodeset.future_reservation)
                if why := pauses.by_window(future, snapshot.now):
                    snapshot.closed_reasons[name] = why
                    snapshot.closed_windows.add(name)
        except CloudError as error:
            snapshot.maybe_closed.add(name)
            snapshot.gaps.append(f"the future reservation of nodeset {name}: {error}")


def _preemptions(site: Site, snapshot: Snapshot) -> None:
    """Ask about preemption only in zones where a Spot VM has just been lost."""
    spot = [vm for vm in snapshot.all_instances() if vm.model == "SPOT"]
    alive = {vm.id for vm in spot if not vm.stopped}
    lost = [
        (life.node, life.zone)
        for key, life in snapshot.usage.items()
        if life.model == "SPOT" and key not in alive
    ]
    lost += [(vm.name, vm.zone) for vm in spot if vm.stopped]
    nodes = snapshot.nodes
    for zone in {zone for name, zone in lost if (n := nodes.get(name)) and (n.up or n.booting)}:
        with suppress(CloudError):  # The job is requeued all the same, in vaguer words.
            snapshot.preempted |= site.cloud.operations.preempted(zone)


def _launches(site: Site, snapshot: Snapshot) -> set[str] | None:
    try:
        claims = site.state.locks.claims()
    except StateError as error:
        snapshot.gaps.append(f"which launches are running: {error}")
        return None
    alive = {claim.invocation for claim in claims if claim.alive}
    at_work: list[Attempt] = []
    for attempt in site.state.attempts.unfinished():
        if attempt.invocation in alive:
            continue
        if _is_at_work(site, attempt, snapshot.now):
            at_work.append(attempt)
        else:
            snapshot.ended_attempts.append(attempt)
    waiting = alive | {attempt.invocation for attempt in at_work}
    snapshot.dead_claims = [claim for claim in claims if claim.invocation not in waiting]
    return claimed(claim for claim in claims if claim.alive) | claimed(at_work)


def _is_at_work(site: Site, attempt: Attempt, now: float) -> bool:
    try:
        running = site.cloud.operations.is_running(
            attempt.location, attempt.operation, attempt.request_id
        )
    except CloudError:
        return now < attempt.deadline
    return 0 <= now - attempt.started < _REQUEST_IN_TRANSIT if running is None else running


def _live_claims(site: Site) -> set[str] | None:
    try:
        return claimed(claim for claim in site.state.locks.claims() if claim.alive)
    except StateError:
        return None
