"""Finding our VMs."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from more_itertools import map_reduce

from slurm_gcp.model import labels
from slurm_gcp.model.cloud import PROVISIONAL, Instance, Listing
from slurm_gcp.model.errors import CloudError
from slurm_gcp.policy import ownership
from slurm_gcp.provision import provisional, tpu_workers
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.site import Site

# Each look-up counts against the rate quota. Past this many, listing the cluster is cheaper.
_MOST_LOOKUPS = 200
# More look-ups than this take so long that the first is staler than a listing would be.
_MOST_FRESH = 5000
# Google rations the filters that pass over more than 10,000 VMs, and not all of them are ours.
_MOST_TO_SEARCH = 2000


def is_ours(site: Site, instance: Instance) -> bool:
    ours = ownership.is_ours(site.config, site.controller, instance)
    # A controller that seems renamed may be a copy of one that still runs, with that one's VMs.
    return ours and (not site.former_controller or site.has_heard_from(instance))


def cluster_label(site: Site) -> tuple[str, str]:
    return labels.CLUSTER, site.config.slurm_cluster_name


def in_zones(site: Site, zones: Iterable[str]) -> Listing:
    """List the VMs that carry this cluster's label. Not all of them need be ours."""
    return site.cloud.instances.in_zones(zones, cluster_label(site))


def with_tpu_workers(site: Site, zones: Collection[str]) -> Listing:
    """As `in_zones`, but also list the workers of the TPUs there."""
    workers = tpu_workers.in_zones(site, tpu_workers.zones(site).intersection(zones))
    return _joined(in_zones(site, zones), workers)


def named(
    site: Site, names: Collection[str], zones: Sequence[str], *, fail_fast: bool = False
) -> Listing:
    """Find the VMs with these names. For many names, only those with this cluster's label.

    `fail_fast` gives a silent zone only seconds, so that it does not hold up the others.
    """
    workers = tpu_workers.named(site, names, zones)
    others = [n for n in names if not is_tpu_node(site, n)] if site.config.nodeset_tpu else names
    listing = _in_compute_engine(site, others, zones, fail_fast)
    provisional.identify(site, listing.instances)
    return _joined(workers, listing)


def leftovers(site: Site, names: Collection[str], zones: Sequence[str]) -> Listing:
    """Find the VMs that have the names of nodes which are about to be created.

    One search of the project does for a look-up in each zone. A search can lag, so it serves only
    where no VM is expected.
    """
    if len(names) == 1 < len(zones) and not is_tpu_node(site, name := next(iter(names))):
        usage, launching = site.state.usage, claimed(site.state.attempts.unfinished())
        if not (usage.has_any_of(names) or name in launching or usage.count() > _MOST_TO_SEARCH):
            found = site.cloud.fail_fast_instances.search(name, zones)
            if found is not None:
                return Listing(found, {})
    return named(site, names, zones, fail_fast=True)


def read_back(site: Site, instances: Collection[Instance]) -> tuple[list[Instance], Listing]:
    """Return the VMs, with real ids for those that are found, and what `again` says of them."""
    unread = [vm for vm in instances if vm.id.startswith(PROVISIONAL)]
    reported = [(vm.id, vm.name, vm.zone, vm.created) for vm in unread]
    listing = again(site, instances)
    if len(provisional.matches(site, reported, listing.instances)) < len(unread):
        provisional.wait_for_reads(vm.created for vm in unread)
        listing = again(site, instances)
    provisional.identify(site, listing.instances)
    found = provisional.matches(site, reported, listing.instances)
    return [found.get(vm.id, vm) for vm in instances], listing


def _in_compute_engine(
    site: Site, names: Collection[str], zones: Sequence[str], fail_fast: bool
) -> Listing:
    instances = site.cloud.fail_fast_instances if fail_fast else site.cloud.instances
    if len(names) * len(zones) <= _MOST_LOOKUPS:
        return instances.at((zone, name) for zone in zones for name in names)
    wanted, label = set(names), cluster_label(site)
    listing = site.listings.get((*zones, fail_fast), lambda: instances.in_zones(zones, label))
    return Listing([vm for vm in listing.instances if vm.name in wanted], listing.unreachable)


def is_tpu_node(site: Site, node: str) -> bool:
    nodeset = site.config.nodeset.get(site.nodeset_name(node)) if site.config.nodeset_tpu else None
    return nodeset is not None and nodeset.is_tpu


def again(site: Site, instances: Collection[Instance]) -> Listing:
    """Look up what now has the names of these VMs, and of the rest of their slices, there."""
    places = {(vm.zone, name): vm for vm in instances for name in vm.slice_nodes or [vm.name]}
    workers = tpu_workers.in_zones(site, {vm.zone for vm in instances if vm.tpu})
    unseen = {place: None for place, vm in places.items() if not vm.tpu}
    listed = in_zones(site, {zone for zone, _ in unseen} if len(unseen) > _MOST_FRESH else ())
    found = [vm for vm in (*workers.instances, *listed.instances) if (vm.zone, vm.name) in places]
    for vm in found:
        unseen.pop((vm.zone, vm.name), None)
    return _joined(Listing(found, workers.unreachable), site.cloud.instances.at(unseen))


def _joined(first: Listing, second: Listing) -> Listing:
    return Listing(first.instances + second.instances, {**first.unreachable, **second.unreachable})


def relabel(site: Site, vm: Instance, changes: Mapping[str, str | None]) -> None:
    """Set labels, or with None remove them. The workers of a TPU share theirs."""
    (site.cloud.tpus if vm.tpu else site.cloud.instances).relabel(vm, changes)


def by_region(site: Site, nodes: Iterable[str]) -> dict[str | None, list[str]]:
    """Group nodes by their nodeset's region, which is None if it has left the configuration."""
    regions = {name: nodeset.region for name, nodeset in site.config.nodeset.items()}
    return map_reduce(nodes, lambda node: regions.get(site.nodeset_name(node)))


def of_nodes(site: Site, nodes: Iterable[str]) -> tuple[list[Instance], dict[str, str]]:
    """Find the VMs named like these nodes, and say for which nodes that could not be done."""
    found: list[Instance] = []
    unknown: dict[str, str] = {}
    # Apart, so that the silence of one API casts no doubt on the other's VMs.
    apart = map_reduce(nodes, lambda node: is_tpu_node(site, node)).values()
    for region, names in (pair for some in apart for pair in by_region(site, some).items()):
        try:
            zones = site.region_zones(region) if region else _last_seen_in(site, set(names))
            listing = named(site, names, zones, fail_fast=True)
        except CloudError as error:
            unknown |= dict.fromkeys(names, str(error))
            continue
        found += listing.instances
        seen = {vm.name for vm in listing.instances}
        for zone, why in listing.unreachable.items():
            there = (name for name in names if ownership.may_be_in(site.config, name, zone))
            unknown |= {name: f"cannot look in {zone}: {why}" for name in there if name not in seen}
    return found, unknown


def _last_seen_in(site: Site, names: Collection[str]) -> list[str]:
    return sorted({life.zone for life in site.state.usage.live().values() if life.node in names})


def still_there(site: Site, instances: Collection[Instance]) -> list[Instance]:
    """Return those of the VMs that are not known to be gone."""
    if len(instances) <= _MOST_LOOKUPS or any(vm.tpu for vm in instances):
        listing = again(site, instances)
    else:
        listing = in_zones(site, {vm.zone for vm in instances})
    ids = {vm.id for vm in listing.instances}
    return [vm for vm in instances if vm.id in ids or vm.zone in listing.unreachable]
