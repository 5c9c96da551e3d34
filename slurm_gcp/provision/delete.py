"""The one way to delete a VM, and the one way to cancel a request for VMs.

The cloud deletes by name, names are reused, and a caller's decision may be minutes old. So the
node, the VM's id, its owner and its hold are read again here, immediately before the delete.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import RUNNING_ON_NODES
from slurm_gcp.model.errors import CloudError, SlurmError, SlurmMissing, Transient
from slurm_gcp.model.slurm_texts import REPORTING
from slurm_gcp.model.text import counted
from slurm_gcp.policy import deletion
from slurm_gcp.policy.deletion import Objection, Purpose, SlurmView
from slurm_gcp.provision import vms
from slurm_gcp.provision.in_flight import claimed_by_others
from slurm_gcp.provision.provisioners import provisioners
from slurm_gcp.site import Site

log = logging.getLogger(__name__)

# A look at the VMs that is no older than this is as good as another.
_FRESH_SECONDS = 1
_POLL_SECONDS = 2


@dataclass(slots=True)
class Deletion:
    """`deleted` includes VMs that had gone by themselves. In a dry run it is what would go."""

    deleted: list[Instance] = field(default_factory=list)
    # By node: why a VM was not for us to delete, and why one that we should have deleted is left.
    left_alone: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def note(self, node: str, objection: Objection) -> None:
        (self.failures if objection.is_failure else self.left_alone)[node] = objection.text


def delete(
    site: Site,
    instances: Collection[Instance],
    purpose: Purpose,
    *,
    wait: float | None = None,
    seen_at: float | None = None,
    views: Mapping[str, SlurmView] | None = None,
) -> Deletion:
    """Delete those of the VMs that may go. With `wait`, give them that many seconds to be gone.

    A caller that has only just read the VMs, and then `ask_slurm`, saves the second look by passing
    the monotonic time of its first, and Slurm's answer.
    """
    result = Deletion()
    if not instances:
        return result
    peers = {node for vm in instances for node in vm.slice_nodes}
    is_fresh = seen_at is not None and clock.monotonic() - seen_at <= _FRESH_SECONDS
    if peers or views is None or not is_fresh or any(map(_is_being_reported, views.values())):
        views = ask_slurm(site, peers | {vm.name for vm in instances}, purpose)
        instances = _look_again(site, instances, result)
    allowed, now, objections = [], clock.now(), {}
    for vm in instances:
        view, ours = views.get(vm.name, SlurmView()), vms.is_ours(site, vm)
        objections[vm] = deletion.objection(purpose, vm, view, ours=ours, now=now)
    for vm, why in deletion.for_whole_slices(objections).items():
        if why:
            result.note(vm.name, why)
        else:
            allowed.append(vm)
    errors = {} if site.dry_run else _send(site, allowed, wait)
    result.failures |= {vm.name: str(errors[vm.id]) for vm in allowed if vm.id in errors}
    result.deleted += [vm for vm in allowed if vm.id not in errors]
    site.state.usage.ended((vm.id for vm in result.deleted), clock.now())
    return result


def cancel(
    site: Site, request: CapacityRequest, purpose: Purpose, *, wait: float | None = None
) -> Objection | None:
    """Remove a request from the cloud, or say why it stays."""
    if request.queued and purpose in (Purpose.POWERED_DOWN, Purpose.BY_HAND):
        nodes = site.slurm.nodes(request.nodes).values()
        if why := deletion.request_objection(purpose, nodes):
            return why
    (provisioner,) = (way for way in provisioners(site) if way.name == request.provisioner)
    if site.dry_run or provisioner.cancel(request, wait):
        return None
    return Objection("the cloud has just filled or ended it")


def ask_slurm(
    site: Site, names: Collection[str], purpose: Purpose, *, in_full: bool = False
) -> dict[str, SlurmView]:
    """`in_full` reads more of a node than its state, which is slower in a large cluster."""
    if not (names and purpose.asks_slurm):
        return {}
    try:
        nodes = site.slurm.nodes(names) if in_full else site.slurm.states(names)
        # A node that is powering down has no job, and that is the usual case.
        any_job = not all(node.going_down or node.off for node in nodes.values())
        jobs = site.slurm.jobs(states=",".join(RUNNING_ON_NODES)) if any_job else []
    except SlurmError as error:
        log.warning("Could not ask Slurm whether these nodes have jobs: %s", error)
        silence = "" if isinstance(error, SlurmMissing) else f"{str(error).rstrip('.')}."
        return dict.fromkeys(names, SlurmView(answered=False, silence=silence))
    running = {node for job in jobs for node in job.nodes}
    resumed = claimed_by_others(site) if purpose is Purpose.ORPHAN else set()
    return {name: SlurmView(nodes.get(name), name in running, name in resumed) for name in names}


def record(site: Site, result: Deletion, why: str = "") -> None:
    """Write a deletion to the log, and to the history of the job that each VM was started for."""
    usage = site.state.usage.of([vm.id for vm in result.deleted])
    by_job = map_reduce(result.deleted, lambda vm: usage[vm.id].job if vm.id in usage else "")
    for job, deleted in by_job.items():
        message = why or f"deleting {counted(len(deleted), 'VM')}"
        site.record("deleted", [vm.name for vm in deleted], message, job_id=job)
    for kind, reasons, level in (
        ("left_alone", result.left_alone, logging.WARNING),
        ("delete_failed", result.failures, logging.ERROR),
    ):
        for reason, names in map_reduce(reasons, reasons.__getitem__).items():
            site.record(kind, names, f"not deleted: {reason}", level=level)


def _is_being_reported(view: SlurmView) -> bool:
    """Its VM may have been labelled for the report since the caller read it."""
    return view.node is not None and view.node.reason.startswith(REPORTING)


def _look_again(site: Site, instances: Collection[Instance], result: Deletion) -> list[Instance]:
    """Return the VMs that still exist, as they are now, and the other hosts of their slices.

    The VMs that are gone go into the result.
    """
    instances, listing = vms.read_back(site, instances)
    current = {vm.id: vm for vm in listing.instances}
    for vm in instances:
        if vm.id not in current and vm.zone in listing.unreachable:
            result.failures[vm.name] = f"cannot look in {vm.zone}: {listing.unreachable[vm.zone]}"
        elif vm.id not in current:
            result.deleted.append(vm)
    found = {vm.id: current[vm.id] for vm in instances if vm.id in current}
    in_slices = {vm.slice_id for vm in found.values() if vm.slice_id}
    return list(
        (found | {key: vm for key, vm in current.items() if vm.slice_id in in_slices}).values()
    )


def _send(site: Site, instances: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
    deadline, ways = clock.monotonic() + (wait or 0), provisioners(site)
    errors: dict[str, CloudError] = {}
    for way, its in map_reduce(instances, lambda vm: next(w for w in ways if w.made(vm))).items():
        errors |= way.delete(its, wait)
    going = [vm for vm in instances if vm.id not in errors] if wait is not None else []
    while going := vms.still_there(site, going):
        if clock.monotonic() > deadline:
            return errors | {vm.id: Transient(f"{vm.name} is still being deleted.") for vm in going}
        clock.sleep(_POLL_SECONDS)
    return errors
