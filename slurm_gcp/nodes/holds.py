"""Keeping a VM for debugging. The hold is a label on the VM, so it outlives the database."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from slurm_gcp.model import labels, slurm_texts
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import service
from slurm_gcp.policy import slices, watchdog
from slurm_gcp.provision import vms
from slurm_gcp.site import Site


@dataclass(slots=True)
class Change:
    nodes: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


def hold(site: Site, nodes: Sequence[str], until: float) -> Change:
    change = _relabel(site, nodes, str(int(until)))
    if change.nodes and not site.dry_run:
        site.record("held", change.nodes, f"its VM is held until {clock_time(until)}")
        with site.best_effort("drain the nodes; the next sync will"):
            states = site.slurm.nodes(change.nodes).values()
            free = [node.name for node in states if not node.marked_by_administrator]
            site.slurm.set_state(free, "DRAIN", slurm_texts.HELD)
    return change


def release(site: Site, nodes: Sequence[str]) -> Change:
    change = _relabel(site, nodes, None)
    if change.nodes and not site.dry_run:
        site.record("hold_ended", change.nodes, "its VM is no longer held")
        with site.best_effort("put the nodes back into scheduling; the next sync will"):
            states = site.slurm.nodes(change.nodes).values()
            held = [node for node in states if node.drained and node.reason == slurm_texts.HELD]
            service.restore(site, held, vms_are_gone=False)
    return change


def _relabel(site: Site, nodes: Sequence[str], value: str | None) -> Change:
    found, unknown = vms.of_nodes(site, slices.whole(site.config, nodes))
    ours = [vm for vm in found if vms.is_ours(site, vm)]
    names = {vm.name for vm in ours}
    change = Change(failures=unknown)
    if value:
        change.failures = {n: "it has no VM of ours" for n in nodes if n not in names} | unknown
    for instance in ours:
        try:
            if value or labels.HOLD in instance.labels:
                if not site.dry_run:
                    vms.relabel(site, instance, {labels.HOLD: value})
                    _tell_watchdog(site, instance, value)
                change.nodes.append(instance.name)
        except CloudError as error:
            change.failures[instance.name] = str(error)
    return change


def _tell_watchdog(site: Site, vm: Instance, until: str | None) -> None:
    """A VM cannot read its own labels without a permission, but it can read its metadata."""
    if vm.tpu:
        return  # It has no watchdog.
    with site.best_effort(f"tell the watchdog of {vm.name} about the hold"):
        site.cloud.instances.set_metadata(vm, watchdog.HOLD_UNTIL, until)
