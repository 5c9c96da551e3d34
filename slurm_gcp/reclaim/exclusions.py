"""The nodes that are not ours to take, whatever runs on them."""

import re
from collections.abc import Collection, Mapping

from slurm_gcp.config.names import node_number, nodeset_of
from slurm_gcp.nodes import cooldowns
from slurm_gcp.policy import ownership
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot


def excluded_nodes(site: Site, snapshot: Snapshot, names: Collection[str]) -> dict[str, str]:
    """Return the barred ones among these, each with why."""
    kept_up = _kept_up(site, snapshot.now) if names else {}

    def exclusion(name: str) -> str | None:
        node, nodeset = snapshot.nodes.get(name), nodeset_of(site.config, name)
        if node is None or nodeset is None:
            return "it is not in both Slurm and the configuration"
        if any(ownership.held_until(vm, snapshot.now) for vm in snapshot.instances.get(name, ())):
            return "its VM is held"
        if node.marked_by_administrator:
            return "an administrator has taken it out of service"
        if node_number(name) < nodeset.node_count_static:
            return "it is a static node"
        return kept_up.get(name)

    return {name: why for name in sorted(names) if (why := exclusion(name))}


def _kept_up(site: Site, now: float) -> Mapping[str, str]:
    """Return the nodes that Slurm has been told to keep, with the setting that says so."""
    slurm = site.slurm
    kept: dict[str, str] = {}
    ours = {cooldown.name for cooldown in cooldowns.active(site.slurm)}
    for reservation in slurm.reservations():
        if reservation.end > now and reservation.name not in ours:
            kept |= dict.fromkeys(
                reservation.nodes, f"it is in Slurm reservation {reservation.name}"
            )
    settings = slurm.settings()
    excepted = settings.get("suspendexcparts", "").split(",")
    for name, partition in slurm.partitions().items():
        if name in excepted:
            nodes = hostlist.expand(partition.get("Nodes", ""))
            kept |= dict.fromkeys(nodes, f"its partition {name} is in SuspendExcParts")
    # In `nodes:4` Slurm chooses the four, so none of them is taken.
    sets = {
        setting.value: setting.attributes.get("nodes", "") for setting in slurm.conf.find("NodeSet")
    }
    for name in hostlist.expand(re.sub(r":\d+", "", settings.get("suspendexcnodes", ""))):
        kept |= dict.fromkeys(hostlist.expand(sets.get(name, name)), "it is in SuspendExcNodes")
    return kept
