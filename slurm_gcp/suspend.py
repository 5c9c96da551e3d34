"""Deleting the VMs of nodes that Slurm has powered down, and making the nodes usable again."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from slurm_gcp import clock
from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits import reconcile
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import SIGNAL_LINGERS, Node
from slurm_gcp.model.errors import SlurmError, SlurmGcpError
from slurm_gcp.model.slurm_texts import OUR_MARK
from slurm_gcp.nodes import boot_failures, service
from slurm_gcp.policy import boots, deletion, slices
from slurm_gcp.policy.deletion import Purpose, SlurmView
from slurm_gcp.provision import delete, vms
from slurm_gcp.provision.delete import Deletion
from slurm_gcp.provision.provisioners import capacity_requests
from slurm_gcp.site import Site

_LONGEST_DELETE = 600
_SHORTEST_POLL, _LONGEST_POLL = 0.25, 5


@dataclass(slots=True)
class Suspension:
    vms: Deletion
    cancelled: list[CapacityRequest] = field(default_factory=list)
    # The nodes that Slurm is powering down, if it was Slurm that asked.
    going_down: list[Node] = field(default_factory=list)


def suspend(
    site: Site,
    nodes: Sequence[str],
    *,
    by_slurm: bool,
    force: bool = False,
    wait: bool = False,
    others: Sequence[str] = (),
) -> Suspension:
    """`others` are in no nodeset now, but may be nodes of an earlier cluster name."""
    purpose = Purpose.FORCED if force else Purpose.POWERED_DOWN if by_slurm else Purpose.BY_HAND
    nodes = nodes if by_slurm else slices.whole(site.config, nodes)
    wait_seconds = _LONGEST_DELETE if wait else None
    earlier = _delete_former(site, [*nodes, *others], purpose, wait_seconds)
    found, unknown = vms.of_nodes(site, nodes)
    done = {vm.id for vm in earlier.deleted}
    found = [vm for vm in found if vm.id not in done]
    seen_at: float | None = clock.monotonic()
    # Slurm is read after the cloud. A VM of a later resume then shows as a node powering up.
    views = _ask_slurm(site, nodes if by_slurm else [vm.name for vm in found], found)
    going = [vm for vm in found if _may_go(site, purpose, vm, views[vm.name])]
    if not site.dry_run:
        _note_boots(site, going, views)
        if purpose is Purpose.BY_HAND and _close_to_jobs(site, going, views):
            seen_at = None
    deleted = delete.delete(site, found, purpose, wait=wait_seconds, seen_at=seen_at, views=views)
    deleted.deleted += earlier.deleted
    deleted.left_alone |= earlier.left_alone
    deleted.failures |= unknown | earlier.failures
    result = Suspension(deleted, _cancel_requests(site, nodes, purpose, deleted))
    if not site.dry_run:
        delete.record(site, deleted)
    if by_slurm and not site.dry_run:
        with_vm = {vm.name for vm in found if vms.is_ours(site, vm)}
        with_vm |= {vm.name for vm in earlier.deleted} | {*earlier.left_alone, *earlier.failures}
        with_vm |= unknown.keys() & site.state.usage.nodes_besides(()) if unknown else set()
        nodes_now = (view.node for view in views.values() if view.node)
        result.going_down = [node for node in nodes_now if node.going_down]
        with site.best_effort("make the nodes usable again"):
            _restore(site, [n for n in result.going_down if n.name not in with_vm and not n.down])
    return result


def _delete_former(
    site: Site, names: Sequence[str], purpose: Purpose, wait: float | None
) -> Deletion:
    """Delete the VMs that were made before the project, cluster or controller was changed."""
    result = Deletion()
    for old in map(site.as_before, site.former):
        # Sync reports a project that cannot be read.
        found, _ = vms.of_nodes(old, [name for name in names if nodeset_of(old.config, name)])
        theirs = [vm for vm in found if vms.is_ours(old, vm)]
        some = delete.delete(old, theirs, purpose, wait=wait)
        result.deleted += some.deleted
        result.left_alone |= some.left_alone
        result.failures |= some.failures
    return result


def restore_when_gone(site: Site, going_down: Collection[Node]) -> None:
    """Wait for the deleted VMs to go, and make each node usable as soon as its VM has.

    One process waits on behalf of all. If it dies, sync does the same on its next pass.
    """
    if lost := [node for node in going_down if node.down]:
        clock.sleep(SIGNAL_LINGERS)
        with suppress(SlurmGcpError):
            found, unknown = vms.of_nodes(site, [node.name for node in lost])
            with_vm = {vm.name for vm in found} | unknown.keys()
            _restore(site, [node for node in lost if node.name not in with_vm])
    give_up_at = clock.monotonic() + 2 * _LONGEST_DELETE
    # A VM may be deleted between the last look and the end of the lock, so look once more after it.
    while going_down and clock.monotonic() < give_up_at and _being_deleted(site):
        with site.state.locks.exclusive("deletions", wait=False) as alone:
            if not alone:
                return
            while clock.monotonic() < give_up_at and (waiting := _being_deleted(site)):
                youngest = clock.now() - max(waiting.values())
                clock.sleep(min(max(youngest / 4, _SHORTEST_POLL), _LONGEST_POLL))
                with suppress(SlurmGcpError):
                    _restore_those_gone(site, waiting)


def _being_deleted(site: Site) -> dict[str, float]:
    """Return when the delete began, for each node whose VM may still be there."""
    recent = clock.now() - _LONGEST_DELETE
    return {vm.node: vm.ended for vm in site.state.usage.dying() if vm.ended and vm.ended > recent}


def _restore_those_gone(site: Site, waiting: Mapping[str, float]) -> None:
    reconcile.forget_deleted(site)
    if gone := waiting.keys() - site.state.usage.nodes_besides(()):
        signalled = {name for name in gone if clock.now() - waiting[name] < SIGNAL_LINGERS}
        nodes = site.slurm.states(gone).values()
        _restore(site, [n for n in nodes if n.going_down and not (n.down and n.name in signalled)])


def _restore(site: Site, nodes: Collection[Node]) -> None:
    """Sync sees to drained nodes, and to nodesets that may be closed."""
    closed = {name for name in site.config.nodeset if nodes and site.state.stops.on(name)}

    def is_open(node: Node) -> bool:
        nodeset = nodeset_of(site.config, node.name)
        if not isinstance(nodeset, Nodeset) or nodeset.future_reservation:
            return False
        return nodeset.nodeset_name not in closed and not (node.drained or node.busy)

    service.restore(site, list(filter(is_open, nodes)), vms_are_gone=True)


def _ask_slurm(
    site: Site, names: Collection[str], found: Sequence[Instance]
) -> dict[str, SlurmView]:
    usage = site.state.usage.of([vm.id for vm in found])
    # When slurmd started matters only for a boot that no sync has seen.
    in_full = not all(life.registered for life in usage.values())
    return delete.ask_slurm(site, names, Purpose.POWERED_DOWN, in_full=in_full)


def _may_go(site: Site, purpose: Purpose, vm: Instance, view: SlurmView) -> bool:
    return not deletion.objection(purpose, vm, view, ours=vms.is_ours(site, vm), now=clock.now())


def _note_boots(site: Site, instances: Sequence[Instance], views: Mapping[str, SlurmView]) -> None:
    """A VM may come and go between two syncs, so this is the last chance to see how it booted."""
    known = [(vm, node) for vm in instances if (node := views[vm.name].node)]
    now = clock.now()
    moments = {vm.id: at for vm, node in known if (at := boots.registration(node, vm, now))}
    usage = site.state.usage.of(moments)
    boot_failures.note_successes(site, {key: moments[key] for key in usage}, usage)
    boot_failures.note_failures(site, known)


def _close_to_jobs(site: Site, going: Sequence[Instance], views: Mapping[str, SlurmView]) -> bool:
    """Slurm would go on giving jobs to an idle node whose VM a person deletes."""
    up = [vm.name for vm in going if (node := views[vm.name].node) and (node.up or node.booting)]
    with suppress(SlurmError):  # The delete will find that Slurm does not answer.
        service.power_down_when_idle(site, up, f"{OUR_MARK}suspended by hand")
    return bool(up)


def _cancel_requests(
    site: Site, nodes: Sequence[str], purpose: Purpose, result: Deletion
) -> list[CapacityRequest]:
    """Cancel the queued requests for these nodes' VMs. One request may be for other nodes too."""
    names, cancelled = set(nodes), []
    nodesets = (site.config.nodeset.get(name) for name in set(map(site.nodeset_name, nodes)))
    queueing = [nodeset for nodeset in nodesets if nodeset and nodeset.queues_for_capacity]
    with site.best_effort("cancel a queued request"):
        for request in capacity_requests(site, queueing) if queueing else ():
            if not request.queued or names.isdisjoint(request.nodes):
                continue
            if why := delete.cancel(site, request, purpose):
                for node in names.intersection(request.nodes):
                    result.note(node, why._replace(text=f"{request} stands: {why.text}"))
            else:
                cancelled.append(request)
                site.record("cancelled", request.nodes, f"cancelled {request}")
    return cancelled
