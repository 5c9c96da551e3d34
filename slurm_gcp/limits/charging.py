"""What each VM counts for in the ledger, and who pays."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits import accounts, prices
from slurm_gcp.model import labels
from slurm_gcp.model.capacity_request import CapacityRequest, queued_nodes
from slurm_gcp.model.cloud import Instance, Template
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, Transient
from slurm_gcp.model.history import Usage
from slurm_gcp.model.limit_scopes import LimitScope
from slurm_gcp.nodes import boot_failures
from slurm_gcp.policy import charges
from slurm_gcp.site import Site
from slurm_gcp.state.ledger import Entry


def scope_for(site: Site, nodeset: str, job: Job | None) -> LimitScope:
    partition = (job and job.partition) or _standing_partition(site, nodeset)
    return accounts.scope(site, partition, job.account if job else "")


def owner_of(job: str, scope: LimitScope) -> str:
    return "/".join((job or "standing", *scope[1:]))


def entries(site: Site, instances: Iterable[Instance], usage: Mapping[str, Usage]) -> list[Entry]:
    """Work out each VM's charge. This may ask the cloud, so call it outside a transaction."""
    found: dict[str, Entry] = {}
    sizes: dict[tuple[object, ...], dict[str, int]] = {}
    accounts.refresh_for_limits(site)
    limited = [scope[2] for scope in charges.maxima(site.config) if len(scope) > 2]
    limited += accounts.known(site)
    account_of = {labels.label_value(account): account for account in limited}
    # Thousands of VMs have a few kinds of charge between them.
    terms: dict[tuple[object, ...], tuple[str, LimitScope, str, dict[str, int]]] = {}
    for vm in instances:
        life, label = usage.get(vm.id) or boot_failures.usage_from_labels(site, vm), vm.labels.get
        size = (life.nodeset, vm.machine_type, vm.model, label(labels.FALLBACK))
        reservation, unsigned = label(labels.RESERVATION), label(labels.CONTROLLER) is None
        kind = (size, life.job, life.partition, life.account, vm.zone, reservation, unsigned)
        if (its_terms := terms.get(kind)) is None:
            nodeset = site.config.nodeset.get(life.nodeset)
            partition = life.partition or _standing_partition(site, life.nodeset)
            scope = accounts.scope(site, partition, account_of.get(life.account, life.account))
            if nodeset and unsigned:
                reservation = nodeset.reservation_name  # Google's scripts do not label it.
            if size not in sizes:
                sizes[size] = _charge(site, vm, nodeset)
            pool = charges.pool_of(reservation or "", vm.zone)
            its_terms = terms[kind] = owner_of(life.job, scope), scope, pool, sizes[size]
        name = vm.name if vm.name not in found else f"{vm.name}@{vm.zone}"
        found[name] = Entry(name, *its_terms)
    return list(found.values())


def queued_entries(
    site: Site, requests: Iterable[CapacityRequest], jobs: Iterable[Job]
) -> list[Entry]:
    """Charge the nodes that wait in a queued request, as their VMs may come at any time."""
    queued = queued_nodes(requests)
    job_of = {node: job for job in jobs for node in job.nodes if node in queued}
    found = []
    for node in queued:
        if nodeset := site.config.nodeset.get(site.nodeset_name(node)):
            job = job_of.get(node)
            scope = scope_for(site, nodeset.nodeset_name, job)
            owner = owner_of(job.handle if job else "", scope)
            found.append(Entry(node, owner, scope, charges.ON_DEMAND, usual_charge(site, nodeset)))
    return found


def with_queued(live: list[Entry], queued: list[Entry]) -> list[Entry]:
    """Join the two. A request that has just been filled shows in both, and its VM counts."""
    return list({entry.key: entry for entry in (*queued, *live)}.values()) if queued else live


def usual_charge(site: Site, nodeset: Nodeset) -> dict[str, int]:
    """Return what a VM of the nodeset counts for with no fallback, as far as can be read."""
    with suppress(CloudError):
        template = _configured(site, nodeset, nodeset.instance_template)
        machine = site.machine_type(site.allowed_zones(nodeset), template.machine_type)
        gpus = machine.gpus or template.attached_gpus[1]
        return charges.charge(prices.of_nodeset(site, nodeset).hourly, machine.vcpus, gpus)
    return {"nodes": 1}


def _charge(site: Site, vm: Instance, nodeset: Nodeset | None) -> dict[str, int]:
    vcpus = gpus = 0
    try:
        machine = site.machine_type([vm.zone], vm.machine_type)
        vcpus, gpus = machine.vcpus, machine.gpus
        if nodeset and not gpus and machine.family == "n1":
            links = {
                str(n): fallback.instance_template for n, fallback in enumerate(nodeset.fallback, 1)
            }
            link = links.get(vm.labels.get(labels.FALLBACK, "")) or nodeset.instance_template
            _, gpus = _configured(site, nodeset, link).attached_gpus
    except CloudError as error:
        # A limit cannot hold on a guess, so the replay waits for an answer that may yet come.
        by_size = any(
            {"vcpus", "gpus"} & maxima.keys() for maxima in charges.maxima(site.config).values()
        )
        if by_size and isinstance(error, Transient):
            raise
    kind = (vm.machine_type, vm.model, vm.zone, vm.labels.get(labels.FALLBACK, ""))
    return charges.charge(prices.of_vm(site, site.nodeset_name(vm.name), *kind).hourly, vcpus, gpus)


def _configured(site: Site, nodeset: Nodeset, link: str) -> Template:
    return site.cloud.catalog.template(link).patched(nodeset.instance_properties)


def _standing_partition(site: Site, nodeset: str) -> str:
    """Return the partition that pays for a node which no job asked for."""
    return next((partition.partition_name for partition in site.config.partitions_of(nodeset)), "")
