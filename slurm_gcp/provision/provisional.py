"""Provisional ids: recording new VMs without reading them back.

A bulk insert says how many VMs it made, but not their ids. When it has made them all, they are
recorded under provisional ids, and whoever reads them next puts the real ones in the records.
"""

from collections.abc import Collection, Iterable

from slurm_gcp import clock
from slurm_gcp.model.cloud import PROVISIONAL, Instance, Operation
from slurm_gcp.policy import ownership
from slurm_gcp.provision.requests import CreateRequest, vm_labels
from slurm_gcp.site import Site

# How long a read may lag behind an operation's success.
_READS_LAG = 2
# The cloud's timestamps come from different machines.
_CLOCK_SKEW = 1


def as_reported(site: Site, request: CreateRequest, operation: Operation) -> list[Instance] | None:
    """Return the VMs if the operation says all that is needed of them, or None to read them."""
    offering, config, nodes = request.offering, site.config, request.nodes
    all_made = not operation.error and operation.created == len(nodes)
    all_alike = len(operation.zones) == 1 and not offering.alternatives
    # A preemption names only the VM's id, and a payer's labels are set by id.
    needs_ids = offering.model == "SPOT" or config.has_limits or config.budgets
    if not (all_made and all_alike and operation.ended) or needs_ids:
        return None
    # Only an id tells two VMs of one name apart, and a pass of sync may have recorded these.
    if request.old_ids or site.state.usage.has_any_of(nodes):
        return None
    (zone,), prefix = operation.zones, f"{PROVISIONAL}{operation.ended}:"
    alike = (zone, "RUNNING", operation.ended, vm_labels(request), offering.machine_type)
    return [Instance(node, prefix + node, *alike, offering.model) for node in nodes]


def matches(
    site: Site, reported: Iterable[tuple[str, str, str, float]], instances: Iterable[Instance]
) -> dict[str, Instance]:
    """Return the VMs by provisional id. `reported` has each id, node, zone and operation's end."""
    places = {(node, zone): (key, ended) for key, node, zone, ended in reported}
    return {
        place[0]: vm
        for vm in instances
        if (place := places.get((vm.name, vm.zone))) and vm.created <= place[1] + _CLOCK_SKEW
        if ownership.is_ours(site.config, site.controller, vm)
    }


def identify(site: Site, instances: Collection[Instance]) -> dict[str, Instance]:
    """Put the ids of these VMs in the records that lack them. Return the VMs by provisional id."""
    usage = site.state.usage
    if not (reported := instances and usage.provisional(vm.name for vm in instances)):
        return {}
    found = matches(site, reported, instances)
    known = usage.of([vm.id for vm in found.values()])
    # A listing that lags can show an earlier VM of the name.
    earlier = {key for key, life in known.items() if life.gone or life.asked is not None}
    found = {key: vm for key, vm in found.items() if vm.id not in earlier}
    usage.identify(found)
    return found


def wait_for_reads(operations_ended: Iterable[float]) -> None:
    """Wait until a VM of these operations that cannot be read is really gone."""
    if latest := max(operations_ended, default=None):
        clock.sleep(min(max(latest + _READS_LAG - clock.now(), 0), _READS_LAG))
