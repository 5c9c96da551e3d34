"""The instance groups of flex-start nodesets."""

from collections.abc import Iterable

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fleet import ownership
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cloud import InstanceGroup

_LOCATIONS = "group_locations"


def queues_for_capacity(nodeset: Nodeset) -> bool:
    return nodeset.dws_flex.enabled and not nodeset.dws_flex.use_bulk_insert


def remember_location(site: Site, location: str) -> None:
    """Note where a group is, so that it is found even after its nodeset has been removed."""
    known = site.state.notes.get(_LOCATIONS) or []
    if location not in known:
        site.state.notes.put(_LOCATIONS, [*known, location])


def our_groups(site: Site, nodesets: Iterable[Nodeset]) -> list[InstanceGroup]:
    locations = set(site.state.notes.get(_LOCATIONS) or ())
    for nodeset in filter(queues_for_capacity, nodesets):
        locations.add(f"regions/{nodeset.region}")
        locations.update(f"zones/{zone}" for zone in site.allowed_zones(nodeset))
    prefix = site.config.slurm_cluster_name[:20]
    return [
        group
        for location in sorted(locations)
        for group in site.cloud.groups.in_location(location, prefix)
        if ownership.group_job(site.config, site.signature, group) is not None
    ]


def queued_nodes(group: InstanceGroup) -> set[str]:
    return {node for request in group.requests if request.queued for node in request.nodes}
