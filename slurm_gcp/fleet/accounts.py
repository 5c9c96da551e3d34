"""Making the ledger agree with the VMs that exist."""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import nullcontext, suppress

from slurm_gcp.capacity import charges
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fleet import boots, flex, vms
from slurm_gcp.fleet.site import Site
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import (
    Instance,
    InstanceGroup,
    Reservation,
    Template,
    last_segment,
    model_of,
)
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, Transient
from slurm_gcp.model.history import Usage
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.ledger import Entry, Ledger, Report

_LAST_LOOK = "last_look_for_deleted"
REPLAYED = "ledger_replayed"


def standing_partition(site: Site, nodeset: str) -> str:
    """Return the partition that pays for a node which no job asked for."""
    return next((each.partition_name for each in site.config.partitions_of(nodeset)), "")


def queue_for(site: Site, nodeset: str, job: Job | None) -> charges.Queue:
    partition = (job and job.partition) or standing_partition(site, nodeset)
    return charges.queue_of(partition, job.account if job else "")


def owner_of(job: str, queue: charges.Queue) -> str:
    return "/".join((job or "standing", *queue[1:]))


def entries(site: Site, instances: Iterable[Instance], usage: Mapping[str, Usage]) -> list[Entry]:
    """Work out each VM's charge. This may ask the cloud, so call it outside a transaction."""
    found: dict[str, Entry] = {}
    sizes: dict[tuple[object, ...], dict[str, int]] = {}
    limited = [queue[2] for queue in charges.maxima(site.config) if len(queue) > 2]
    account_of = {labels.label_value(account): account for account in limited}
    # Thousands of VMs have a few kinds of charge between them.
    terms: dict[tuple[object, ...], tuple[str, charges.Queue, str, dict[str, int]]] = {}
    for vm in instances:
        life, label = usage.get(vm.id) or boots.usage_from_labels(site, vm), vm.labels.get
        size = (life.nodeset, vm.machine_type, vm.model, label(labels.FALLBACK))
        reservation, unsigned = label(labels.RESERVATION), label(labels.CONTROLLER) is None
        kind = (size, life.job, life.partition, life.account, vm.zone, reservation, unsigned)
        if kind not in terms:
            nodeset = site.config.nodeset.get(life.nodeset)
            partition = life.partition or standing_partition(site, life.nodeset)
            queue = charges.queue_of(partition, account_of.get(life.account, life.account))
            if nodeset and unsigned:
                reservation = nodeset.reservation_name  # Google's scripts do not label it.
            if size not in sizes:
                sizes[size] = _charge(site, vm, nodeset)
            pool = charges.pool_of(reservation or "", vm.zone)
            terms[kind] = owner_of(life.job, queue), queue, pool, sizes[size]
        name = vm.name if vm.name not in found else f"{vm.name}@{vm.zone}"
        found[name] = Entry(name, *terms[kind])
    return list(found.values())


def queued_entries(site: Site, groups: Iterable[InstanceGroup], jobs: Iterable[Job]) -> list[Entry]:
    """Charge the nodes that wait for flex-start capacity, as their VMs may come at any time."""
    job_of = {node: job for job in jobs for node in job.nodes}
    found = []
    for node in {node for group in groups for node in flex.queued_nodes(group)}:
        if nodeset := site.config.nodeset.get(site.nodeset_name(node)):
            job = job_of.get(node)
            queue = queue_for(site, nodeset.nodeset_name, job)
            owner = owner_of(job.handle if job else "", queue)
            found.append(Entry(node, owner, queue, charges.ON_DEMAND, usual_charge(site, nodeset)))
    return found


def attached_gpus(nodeset: Nodeset, template: Template) -> int:
    """Count the GPUs added to the machine type, where instance_properties has the last word."""
    properties = {**template.properties, **nodeset.instance_properties}
    return Template(template.link, properties).attached_gpus[1]


def usual_charge(site: Site, nodeset: Nodeset) -> dict[str, int]:
    """Return what a VM of the nodeset counts for with no fallback, as far as can be read."""
    with suppress(CloudError):
        template = site.cloud.catalog.template(nodeset.instance_template)
        name = last_segment(nodeset.instance_properties.get("machineType") or template.machine_type)
        machine = site.machine_type(site.allowed_zones(nodeset), name)
        scheduling = {
            **(template.properties.get("scheduling") or {}),
            **(nodeset.instance_properties.get("scheduling") or {}),
        }
        gpus = machine.gpus or attached_gpus(nodeset, template)
        return charges.charge(site.config, name, model_of(scheduling), machine.vcpus, gpus)
    return {"nodes": 1}


def _charge(site: Site, vm: Instance, nodeset: Nodeset | None) -> dict[str, int]:
    vcpus = gpus = 0
    try:
        machine = site.machine_type([vm.zone], vm.machine_type)
        vcpus, gpus = machine.vcpus, machine.gpus
        if nodeset and not gpus and machine.family == "n1":
            links = {str(n): each.instance_template for n, each in enumerate(nodeset.fallback, 1)}
            link = links.get(vm.labels.get(labels.FALLBACK, "")) or nodeset.instance_template
            gpus = attached_gpus(nodeset, site.cloud.catalog.template(link))
    except CloudError as error:
        # A limit cannot hold on a guess, so the replay waits for an answer that may yet come.
        by_size = any({"vcpus", "gpus"} & e.keys() for e in charges.maxima(site.config).values())
        if by_size and isinstance(error, Transient):
            raise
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
    nodesets = managed_nodesets(site.config)
    groups = flex.our_groups(site, nodesets)
    regions = {each.region for each in nodesets}
    listing = vms.in_zones(site, [zone for each in regions for zone in site.region_zones(each)])
    for error in listing.unreachable.values():
        raise error
    ours = [each for each in listing.instances if vms.is_ours(site, each)]
    live = with_queued(
        entries(site, ours, site.state.usage.live()), queued_entries(site, groups, ())
    )
    with site.state.ledger(charges.maxima(site.config)) as ledger:
        if not site.state.notes.get(REPLAYED):
            replay(site, ledger, live, keep={each.key for each in ledger.entries()})


def with_queued(live: Iterable[Entry], queued: Iterable[Entry]) -> list[Entry]:
    """Join the two. A request that has just been filled shows in both, and its VM counts."""
    return list({each.key: each for each in (*queued, *live)}.values())


def forget_deleted(site: Site) -> None:
    """Free the room of VMs whose deletion has ended, rather than wait for the next sync."""
    state, asked = site.state, time.time()
    if not state.usage.dying():
        return
    # Many resumes are refused at once, and one look serves all that were waiting for it.
    with nullcontext() if site.dry_run else state.locks.exclusive("deleted", wait=True):
        began = time.time()
        if asked < (state.notes.get(_LAST_LOOK) or 0) <= began:
            return
        dying = state.usage.dying()
        listing = vms.named(site, {e.node for e in dying}, sorted({e.zone for e in dying}))
        there = {each.name for each in listing.instances}
        with state.ledger({}) as ledger:
            gone = [
                each
                for each in set(dying).intersection(state.usage.dying())
                if each.node not in there and each.zone not in listing.unreachable
            ]
            state.usage.gone((each.instance_id for each in gone), began)
            # Where a name has been taken again, the entry is the newer VM's.
            launches = [each.nodes for each in state.locks.claims()]
            launches += [each.nodes for each in state.attempts.unfinished()]
            taken = state.usage.nodes_besides(()).union(*map(hostlist.expand, launches))
            ledger.remove_keys({each.node for each in gone} - taken)
            state.notes.put(_LAST_LOOK, began)


def named_reservations(site: Site) -> set[tuple[str, str]]:
    """Return each reservation that the configuration names, with its zone."""
    named = set()
    for nodeset in managed_nodesets(site.config):
        own = tuple(z for z in nodeset.zone_policy_allow if z not in nodeset.zone_policy_deny)
        named.add((nodeset.reservation_name, own))
        named.update((each.reservation_name, each.zones or own) for each in nodeset.fallback)
    return {(name, zones[0]) for name, zones in named if name and zones}


def resize_pool(ledger: Ledger, reservation: Reservation, zone: str) -> None:
    """Record a reservation's size, and as foreign whatever is in use that is not ours.

    VMs that are admitted but not yet made hide as many foreign ones. That errs on the side of
    asking the cloud, which has the last word, and never sends a job to a dearer fallback.
    """
    if reservation.capacity is None:
        return
    pool = charges.pool_of(reservation.name, zone)
    ledger.set_pool(pool, {"nodes": reservation.capacity}, open_ended=True)
    foreign = max(0, reservation.in_use - ledger.pools()[pool].used.get("nodes", 0))
    ledger.update(Report(pool, {"nodes": foreign}, pool=pool, foreign=True))
