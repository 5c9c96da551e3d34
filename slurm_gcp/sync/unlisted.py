"""VMs that may be at work although the listing has not shown them as ours."""

from collections.abc import Collection

from slurm_gcp.config.names import managed_nodesets, node_names, nodeset_of
from slurm_gcp.model import tpu
from slurm_gcp.model.capacity_request import queued_nodes
from slurm_gcp.model.errors import CloudError, NotFound, SlurmError
from slurm_gcp.policy import ownership
from slurm_gcp.provision import provisional, tpu_workers, vms
from slurm_gcp.provision.provisioners import capacity_requests
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.last_good import Settings
from slurm_gcp.sync.snapshot import FormerVms, Snapshot

# One or two VMs that vanish are an everyday event. More at once may be a blind listing.
_MANY = 3
_MOST_ASKED = 9
_DOUBTED = "doubted_nodes"


def find_former(site: Site, snapshot: Snapshot) -> None:
    """Look for the VMs that were made before the project, cluster or controller was changed."""
    listed = {vm.id for vm in snapshot.all_instances()} if site.former else set()
    for settings in site.former:
        former = _list(site.as_before(settings), settings, snapshot, listed)
        snapshot.former.append(former)
        listed.update(vm.id for vm in former.instances)
        for vm in former.instances:
            if snapshot.foreign_vms.get(vm.name) == vm:
                del snapshot.foreign_vms[vm.name]
        running = [vm for vm in (*former.instances, *former.unproven) if not vm.stopped]
        snapshot.unlisted |= {vm.name for vm in running} | queued_nodes(former.requests)
        _keep_records(snapshot, {vm.id for vm in running})
    for former in snapshot.former:
        settings = former.settings
        unseen = {
            key: life.node
            for key, life in snapshot.usage.items()
            if key not in listed and life.ended is None
            if settings.began <= life.created < settings.ended
        }
        if former.error and unseen:
            former.may_have_more = True
            snapshot.unlisted.update(unseen.values())
            _keep_records(snapshot, unseen)
            snapshot.gaps.append(
                f"the VMs {hostlist.fold(set(unseen.values()))}, made for {settings.identity}: "
                f"{former.error} If they are gone, run `slurm-gcp sync --forget-old-vms`."
            )


def _list(old: Site, settings: Settings, snapshot: Snapshot, listed: Collection[str]) -> FormerVms:
    former, nodesets = FormerVms(settings), managed_nodesets(old.config)
    zones = {life.zone for life in snapshot.usage.values()}
    try:
        # Nothing could prove that a request is not the other controller's.
        former.requests = [] if old.former_controller else capacity_requests(old, nodesets)
        zones.update(zone for nodeset in nodesets for zone in old.region_zones(nodeset.region))
    except CloudError as error:
        former.error = str(error)
    listing = vms.in_zones(old, zones)
    snapshot.identify(provisional.identify(old, listing.instances))
    tpus = tpu_workers.in_zones(
        old, {zone for n in nodesets if n.is_tpu for zone in n.zone_policy_allow}
    )
    others = (vm for vm in (*listing.instances, *tpus.instances) if vm.id not in listed)
    for vm in others:
        if vms.is_ours(old, vm):
            former.instances.append(vm)
        elif vm.created < settings.ended and ownership.is_ours(old.config, old.controller, vm):
            former.unproven.append(vm)
    for why in (*tpus.unreachable.values(), *listing.unreachable.values()):
        # A project that has been deleted has no VMs.
        former.error = None if isinstance(why, NotFound) else str(why)
    return former


def doubt_tpus(site: Site, snapshot: Snapshot, zone: str, error: CloudError) -> None:
    """The TPU API did not answer, so any node of the zone's TPUs may have its worker."""
    nodesets = [n for n in site.config.nodeset.values() if n.is_tpu and zone in n.zone_policy_allow]
    names = {name for nodeset in nodesets for name in node_names(site.config, nodeset)}
    known = {
        key: life.node
        for key, life in snapshot.usage.items()
        if life.zone == zone and tpu.tpu_type(life.machine_type)
    }
    snapshot.unlisted |= names.union(known.values())
    _keep_records(snapshot, known)
    # A site that lists TPUs and never uses them need not enable the API. Doctor says so.
    in_use = any(not snapshot.nodes[name].off for name in names & snapshot.nodes.keys())
    if known or in_use or any(nodeset.node_count_static for nodeset in nodesets):
        snapshot.gaps.append(f"the TPUs of {zone}: {error}")


def doubt_mass_loss(site: Site, snapshot: Snapshot) -> None:
    """If many nodes have lost their VMs at once, ask their slurmds before believing it."""
    lives = {life.node: life for life in snapshot.usage.values()}
    elsewhere = snapshot.instances.keys() | snapshot.foreign_vms.keys() | snapshot.unlisted
    vanished = {
        name
        for name, node in snapshot.nodes.items()
        if name not in elsewhere and node.up and nodeset_of(site.config, name)
        if not (node.down or node.told_to_go or "not_responding" in node.state)
        if name not in lives or not _is_explained(snapshot, lives[name].instance_id)
    }
    # The last few of a doubted many are no likelier to be gone.
    doubted = set(site.state.notes.get(_DOUBTED) or ())
    if snapshot.silent:
        vanished = {n for n in vanished if not snapshot.may_hide_vm(site.config, n, lives.get(n))}
    if len(vanished) < _MANY:
        vanished &= doubted
    if vanished and not _most_answer(site, sorted(vanished)):
        vanished = set()
    if vanished != doubted and not snapshot.slurm_error:
        site.state.notes.put(_DOUBTED, sorted(vanished))
    if vanished:
        snapshot.unlisted |= vanished
        _keep_records(snapshot, {lives[name].instance_id for name in vanished & lives.keys()})
        snapshot.gaps.append(
            f"the VMs of {hostlist.fold(vanished)}: Compute Engine does not list them, yet their "
            "slurmds answer, so their jobs are left alone. Check project and the credentials."
        )


def _is_explained(snapshot: Snapshot, instance_id: str) -> bool:
    return snapshot.usage[instance_id].ended is not None or instance_id in snapshot.preempted


def _most_answer(site: Site, names: list[str]) -> bool:
    asked = names[:: -(-len(names) // _MOST_ASKED)]
    try:
        return 2 * len(site.slurm.answering(asked)) >= len(asked)
    except SlurmError:
        return True


def _keep_records(snapshot: Snapshot, instance_ids: Collection[str]) -> None:
    """What a pass knows of and does not list, it takes for gone and stops charging for."""
    for key in instance_ids:
        snapshot.usage.pop(key, None)
