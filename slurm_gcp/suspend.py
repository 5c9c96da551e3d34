"""Deleting the VMs of nodes that Slurm has powered down, or given up on."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import SlurmError, SlurmMissing
from slurm_gcp.model.slurm_texts import RESUME_TIMEOUT
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import boot_failures
from slurm_gcp.policy import ownership
from slurm_gcp.provision import flex_start, vms
from slurm_gcp.site import Site

log = logging.getLogger(__name__)

_LONGEST_DELETE = 600


@dataclass(slots=True)
class Suspension:
    deleted: list[Instance] = field(default_factory=list)
    # By node: VMs that are not for us to delete, and VMs that we should have deleted.
    left_alone: dict[str, str] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def objection(node: Node | None, *, by_slurm: bool) -> str | None:
    """Say why a node's VM must not be deleted without --force."""
    if node and by_slurm and (node.booting or node.working):
        return "Slurm has powered it up again since"
    if node and node.busy and not node.going_down and not node.down:
        return "it has a job; --force deletes its VM all the same"
    return None


def suspend(
    site: Site, nodes: Sequence[str], *, by_slurm: bool, force: bool = False, wait: bool = False
) -> Suspension:
    result = Suspension()
    instances = _our_vms(site, nodes, result)
    # Slurm is read after the cloud. A VM of a later resume then shows as a node powering up.
    states, silence = _states(site, instances)
    doomed = []
    for instance in instances:
        node = states.get(instance.name)
        if until := ownership.held_until(instance, clock.now()):
            result.left_alone[instance.name] = f"it is held until {clock_time(until)}"
        elif silence and not (force or by_slurm or instance.stopped):
            result.failures[instance.name] = f"it may have a job, since {silence} Use --force."
        elif not force and (why := objection(node, by_slurm=by_slurm)):
            (result.left_alone if by_slurm else result.failures)[instance.name] = why
        else:
            doomed.append(instance)
    if site.dry_run:
        result.deleted = doomed
        return result
    _note_boots(site, doomed, states)
    errors = vms.delete(site, doomed, wait=_LONGEST_DELETE if wait else None)
    result.deleted = [each for each in doomed if each.id not in errors]
    result.failures |= {each.name: str(errors[each.id]) for each in doomed if each.id in errors}
    _cancel_queued(site, nodes, by_slurm=by_slurm)
    _record(site, result)
    return result


def _our_vms(site: Site, nodes: Sequence[str], result: Suspension) -> list[Instance]:
    found, unknown = vms.of_nodes(site, nodes)
    result.failures |= unknown
    ours = []
    for each in found:
        if vms.is_ours(site, each):
            ours.append(each)
        else:
            result.left_alone[each.name] = f"the VM of that name in {each.zone} is not ours"
    return ours


def _states(site: Site, instances: Sequence[Instance]) -> tuple[dict[str, Node], str]:
    """Return the nodes, or why a controller that is there gave no answer."""
    usage = site.state.usage.of([each.id for each in instances])
    # When slurmd started matters only for a boot that no sync has seen.
    read = site.slurm.states if all(e.registered for e in usage.values()) else site.slurm.nodes
    try:
        return read({each.name for each in instances}), ""
    except SlurmError as error:
        log.warning("Could not ask Slurm whether these nodes have jobs: %s", error)
        return {}, "" if isinstance(error, SlurmMissing) else f"{str(error).rstrip('.')}."


def _note_boots(site: Site, instances: Sequence[Instance], states: Mapping[str, Node]) -> None:
    """A VM may come and go between two syncs, so this is the last chance to see how it booted."""
    known = [(vm, states[vm.name]) for vm in instances if vm.name in states]
    now = clock.now()
    moments = {vm.id: at for vm, node in known if (at := boot_failures.registration(node, vm, now))}
    usage = site.state.usage.of(moments)
    boot_failures.note_successes(site, {key: moments[key] for key in usage}, usage)
    if late := [vm for vm, node in known if node.timed_out]:
        boot_failures.note_failures(site, late, RESUME_TIMEOUT)


def _cancel_queued(site: Site, nodes: Sequence[str], *, by_slurm: bool) -> None:
    nodesets: list[Nodeset] = [
        site.config.nodeset[name]
        for name in set(map(site.nodeset_name, nodes))
        if name in site.config.nodeset and site.config.nodeset[name].queues_for_capacity
    ]
    if not nodesets:
        return
    with site.best_effort("cancel a flex-start request"):
        for group in flex_start.our_groups(site, nodesets):
            queued = flex_start.queued_nodes(group)
            if queued.isdisjoint(nodes):
                continue
            if not (by_slurm and all(each.booting for each in site.slurm.nodes(queued).values())):
                site.cloud.groups.delete(group)
                site.record("cancelled", queued, f"cancelled flex-start request {group.name}")


def _record(site: Site, result: Suspension) -> None:
    vms.record_deleted(site, result.deleted)
    for kind, reasons, level in (
        ("left_alone", result.left_alone, logging.WARNING),
        ("delete_failed", result.failures, logging.ERROR),
    ):
        for why, names in map_reduce(reasons, reasons.__getitem__).items():
            site.record(kind, names, f"not deleted: {why}", level=level)
