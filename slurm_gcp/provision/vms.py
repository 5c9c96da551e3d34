"""Finding and deleting our VMs."""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, Listing, Operation, region_of
from slurm_gcp.model.errors import CloudError, NotFound, Transient
from slurm_gcp.model.text import counted
from slurm_gcp.policy import ownership
from slurm_gcp.site import Site

# Each look-up counts against the rate quota. Past this many, listing the cluster is cheaper.
_MOST_LOOKUPS = 200
_WAITS_AT_ONCE = 8


def is_ours(site: Site, instance: Instance) -> bool:
    return ownership.is_ours(site.config, site.controller, instance)


def cluster_label(site: Site) -> tuple[str, str]:
    return labels.CLUSTER, site.config.slurm_cluster_name


def in_zones(site: Site, zones: Iterable[str]) -> Listing:
    """List the VMs that carry this cluster's label. Not all of them need be ours."""
    return site.cloud.instances.in_zones(zones, cluster_label(site))


def named(
    site: Site, names: Collection[str], zones: Sequence[str], *, fail_fast: bool = False
) -> Listing:
    """Find the VMs with these names. For many names, only those with this cluster's label.

    `hasty` gives a silent zone only seconds, for work that the other zones should not wait with.
    """
    instances = site.cloud.fail_fast_instances if fail_fast else site.cloud.instances
    if len(names) * len(zones) <= _MOST_LOOKUPS:
        return instances.at((zone, name) for zone in zones for name in names)
    wanted, label = set(names), cluster_label(site)
    listing = site.listings.get((*zones, fail_fast), lambda: instances.in_zones(zones, label))
    return Listing([each for each in listing.instances if each.name in wanted], listing.unreachable)


def by_region(site: Site, nodes: Iterable[str]) -> dict[str | None, list[str]]:
    """Group nodes by their nodeset's region, which is None if it has left the configuration."""
    regions = {name: each.region for name, each in site.config.nodeset.items()}
    return map_reduce(nodes, lambda node: regions.get(site.nodeset_name(node)))


def of_nodes(site: Site, nodes: Iterable[str]) -> tuple[list[Instance], dict[str, str]]:
    """Find the VMs named like these nodes, and say for which nodes that could not be done."""
    found: list[Instance] = []
    unknown: dict[str, str] = {}
    for region, names in by_region(site, nodes).items():
        try:
            zones = site.region_zones(region) if region else _last_seen_in(site, set(names))
            listing = named(site, names, zones, fail_fast=True)
        except CloudError as error:
            unknown |= dict.fromkeys(names, str(error))
            continue
        found += listing.instances
        seen = {each.name for each in listing.instances}
        for zone, why in listing.unreachable.items():
            unknown |= {name: f"cannot look in {zone}: {why}" for name in names if name not in seen}
    return found, unknown


def _last_seen_in(site: Site, names: Collection[str]) -> list[str]:
    return sorted({each.zone for each in site.state.usage.live().values() if each.node in names})


def delete(
    site: Site, instances: Collection[Instance], *, wait: float | None = None
) -> dict[str, CloudError]:
    """Delete VMs, and return the failures by instance id. `wait` seconds for them to be gone."""
    by_group = map_reduce(instances, _group_of)
    started = site.cloud.instances.delete(by_group.pop(None, []))
    failures: dict[str, CloudError] = {}
    for group, members in by_group.items():
        try:
            if group:
                site.cloud.groups.delete_members(*group, members)
        except NotFound:
            started |= site.cloud.instances.delete(members)
        except CloudError as error:
            failures |= dict.fromkeys((each.id for each in members), error)
    failures |= {key: each for key, each in started.items() if isinstance(each, CloudError)}
    going = [each for each in instances if each.id not in failures]
    if wait is not None:
        operations = {key: each for key, each in started.items() if isinstance(each, Operation)}
        failures |= _wait_until_gone(site, going, operations, wait)
    site.state.usage.ended((each.id for each in going if each.id not in failures), clock.now())
    return failures


def record_deleted(site: Site, instances: Collection[Instance], why: str = "") -> None:
    """Record deletions in the story of the job that each VM was started for."""
    usage = site.state.usage.of([each.id for each in instances])
    by_job = map_reduce(instances, lambda vm: usage[vm.id].job if vm.id in usage else "")
    for job, theirs in by_job.items():
        message = why or f"deleting {counted(len(theirs), 'VM')}"
        site.record("deleted", [each.name for each in theirs], message, job_id=job)


def _group_of(instance: Instance) -> tuple[str, str] | None:
    if labels.GROUP not in instance.labels:
        return None
    regional = instance.labels.get(labels.GROUP_SCOPE) == "regions"
    location = f"regions/{region_of(instance.zone)}" if regional else f"zones/{instance.zone}"
    return location, instance.labels[labels.GROUP]


def _wait_until_gone(
    site: Site, instances: list[Instance], operations: dict[str, Operation], within: float
) -> dict[str, CloudError]:
    deadline = clock.monotonic() + within

    def failure(operation: Operation) -> CloudError | None:
        try:
            return site.cloud.operations.wait(operation, deadline - clock.monotonic()).error
        except CloudError as error:
            return error

    with ThreadPoolExecutor(_WAITS_AT_ONCE) as pool:
        errors = dict(zip(operations, pool.map(failure, operations.values()), strict=True))
    failures = {key: e for key, e in errors.items() if e and not isinstance(e, NotFound)}
    # A group deletes its members after its own operation is done.
    waiting = [each for each in instances if each.id not in operations]
    while waiting := _still_there(site, waiting):
        if clock.monotonic() > deadline:
            return failures | {
                e.id: Transient(f"{e.name} is still being deleted.") for e in waiting
            }
        clock.sleep(2)
    return failures


def _still_there(site: Site, instances: list[Instance]) -> list[Instance]:
    found = site.cloud.instances.at((each.zone, each.name) for each in instances)
    ids = {each.id for each in found.instances}
    return [each for each in instances if each.id in ids or each.zone in found.unreachable]
