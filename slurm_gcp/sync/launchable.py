"""Where sync may power up a node that no job has asked for."""

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits.spare_room import SpareRoom
from slurm_gcp.policy import slices
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot


def obstacle(site: Site, snapshot: Snapshot, nodeset: Nodeset, room: SpareRoom) -> str | None:
    """Say why the nodeset should get no such VM now."""
    name = nodeset.nodeset_name
    if name in snapshot.closed_reasons:
        return snapshot.closed_reasons[name]
    if site.config_error:
        return "the configuration does not load"
    if name in snapshot.maybe_closed or nodeset.region in snapshot.unreachable:
        return "the cloud or the state database cannot be read"
    if any(held.nodeset == name and held.kind == "cooldown" for held in snapshot.cooldowns):
        return "the nodeset is in a cooldown"
    return room.spent_budget


def startable(site: Site, snapshot: Snapshot, nodeset: Nodeset) -> set[str]:
    """Return the nodes that are off and in service, and whose names are free."""
    taken = {node for cooldown in snapshot.cooldowns for node in cooldown.nodes}
    taken |= snapshot.instances.keys() | snapshot.foreign_vms.keys() | snapshot.unlisted
    nodes = filter(None, map(snapshot.nodes.get, node_names(site.config, nodeset)))
    free = {node.name for node in nodes if node.off and not node.out_of_service} - taken
    whole = (part for part in slices.cut(nodeset, free) if len(part) == nodeset.hosts_per_slice)
    return {name for part in whole for name in part}
