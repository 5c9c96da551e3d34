"""The instance groups of flex-start nodesets."""

from collections.abc import Iterable

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.gce.groups import region_of_location
from slurm_gcp.model.cloud import InstanceGroup
from slurm_gcp.policy import ownership
from slurm_gcp.site import Site

MODEL = "FLEX_START"
_LOCATIONS = "group_locations"


def remember_location(site: Site, location: str) -> None:
    """Note where a group is, so that it is found even after its nodeset has been removed."""
    known = site.state.notes.get(_LOCATIONS) or []
    if location not in known:
        site.state.notes.put(_LOCATIONS, [*known, location])


def our_groups(site: Site, nodesets: Iterable[Nodeset]) -> list[InstanceGroup]:
    """List our groups. A template whose group is gone, or was never made, is an empty one."""
    locations = set(site.state.notes.get(_LOCATIONS) or ())
    for nodeset in (each for each in nodesets if each.queues_for_capacity):
        locations.add(f"regions/{nodeset.region}")
        locations.update(f"zones/{zone}" for zone in site.allowed_zones(nodeset))
    prefix, groups = site.config.slurm_cluster_name[:20], site.cloud.groups
    # Templates are made first, so listed first: a launch in between leaves none looking alone.
    found = {
        each.name: each
        for region in sorted(set(map(region_of_location, locations)))
        for each in groups.templates(region, prefix)
        if each.signature == site.signature
    }
    for location in sorted(locations):
        found |= {each.name: each for each in groups.in_location(location, prefix)}
    return [
        group
        for group in found.values()
        if ownership.group_job(site.config, site.signature, group) is not None
    ]


def queued_nodes(*groups: InstanceGroup) -> set[str]:
    requests = (request for group in groups for request in group.requests if request.queued)
    return {node for request in requests for node in request.nodes}
