"""Making the ledger agree with the VMs that exist."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from slurm_gcp.capacity import charges
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.fleet import boots, vms
from slurm_gcp.fleet.site import Site
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, Reservation
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.history import Usage
from slurm_gcp.state.ledger import Entry, Ledger, Report

REPLAYED = "ledger_replayed"


def standing_partition(site: Site, nodeset: str) -> str:
    """Return the partition that pays for a node which no job asked for."""
    return next((each.partition_name for each in site.config.partitions_of(nodeset)), "")


def owner_of(job: str, queue: charges.Queue) -> str:
    return "/".join((job or "standing", *queue[1:]))


def entries(site: Site, instances: Iterable[Instance], usage: Mapping[str, Usage]) -> list[Entry]:
    """Work out each VM's charge. This may ask the cloud, so call it outside a transaction."""
    found: dict[str, Entry] = {}
    alike: dict[tuple[object, ...], tuple[str, charges.Queue, str, dict[str, int]]] = {}
    for vm in instances:
        life = usage.get(vm.id) or boots.usage_from_labels(site, vm)
        reservation = vm.labels.get(labels.RESERVATION)
        kind = (life.nodeset, life.job, life.partition, life.account)
        key = (*kind, vm.machine_type, vm.model, vm.zone, reservation)
        if key not in alike:
            partition = life.partition or standing_partition(site, life.nodeset)
            queue = charges.queue_of(partition, life.account)
            nodeset = site.config.nodeset.get(life.nodeset)
            if nodeset and labels.CONTROLLER not in vm.labels:
                reservation = nodeset.reservation_name  # Google's scripts do not label it.
            pool = charges.pool_of(reservation or "", vm.zone)
            alike[key] = owner_of(life.job, queue), queue, pool, _charge(site, vm, life.nodeset)
        name = vm.name if vm.name not in found else f"{vm.name}@{vm.zone}"
        found[name] = Entry(name, *alike[key])
    return list(found.values())


def _charge(site: Site, vm: Instance, nodeset_name: str) -> dict[str, int]:
    nodeset = site.config.nodeset.get(nodeset_name)
    vcpus = gpus = 0
    # A limit cannot hold on a guess, so under one the failure stops the replay.
    with suppress(*(() if site.config.has_limits else (CloudError,))):
        machine = site.machine_type([vm.zone], vm.machine_type)
        vcpus, gpus = machine.vcpus, machine.gpus
        if nodeset and not gpus and machine.family == "n1":
            with suppress(CloudError):
                gpus = site.cloud.catalog.template(nodeset.instance_template).attached_gpus[1]
    return charges.charge(site.config, vm.machine_type, vm.model, vcpus, gpus)


def replay(
    site: Site, ledger: Ledger, live: list[Entry], keep: Collection[str], *, complete: bool = True
) -> None:
    """Record the live VMs. Names in `keep` may have a launch under way, whose entry stands."""
    admitted = {each.key for each in ledger.entries() if each.key in keep} if keep else set()
    ledger.replay((each for each in live if each.key not in admitted), keep)
    if complete and not site.state.notes.get(REPLAYED):
        site.state.notes.put(REPLAYED, True)


def rebuild_if_new(site: Site) -> None:
    """Count the VMs that already exist, if the database is new or was lost."""
    if site.state.notes.get(REPLAYED):
        return
    regions = {each.region for each in managed_nodesets(site.config)}
    listing = vms.in_zones(site, [zone for each in regions for zone in site.region_zones(each)])
    for error in listing.unreachable.values():
        raise error
    live = entries(site, (each for each in listing.instances if vms.is_ours(site, each)), {})
    with site.state.ledger(charges.maxima(site.config)) as ledger:
        if not site.state.notes.get(REPLAYED):
            replay(site, ledger, live, keep={each.key for each in ledger.entries()})


def resize_pool(ledger: Ledger, reservation: Reservation, zone: str) -> None:
    """Record a reservation's size, and as foreign whatever is in use that is not ours."""
    if reservation.capacity is None:
        return
    pool = charges.pool_of(reservation.name, zone)
    ledger.set_pool(pool, {"nodes": reservation.capacity}, open_ended=True)
    foreign = max(0, reservation.in_use - ledger.pools()[pool].used.get("nodes", 0))
    ledger.update(Report(pool, {"nodes": foreign}, pool=pool, foreign=True))
