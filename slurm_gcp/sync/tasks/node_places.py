"""Under topology.yaml, move each node to its VM's switch. That takes no reconfigure.

Slurm saves a moved node's place, and slurmctld does not start if the file has lost a name in it.
A move must name every topology that the node is to stay in. So only nodes that are in our tree
alone are moved, and a place starts at our root switch, which is always there.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist, switches, topology_yaml
from slurm_gcp.slurm.switches import Route
from slurm_gcp.slurm.topology_yaml import OUR_PLACE, TREE
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

# One call moves the nodes of one switch. The rest wait for the next pass.
_MOST_CALLS = 100


class Move(NamedTuple):
    nodes: list[str]
    # As scontrol takes it.
    place: str


def yaml_is_in_force(site: Site) -> bool:
    # The look at the file comes first, since the version takes a process.
    path = topology_yaml.beside(site.slurm.conf.path)
    return os.access(path, os.F_OK) and site.slurm.version >= topology_yaml.SINCE


def plan(site: Site, snapshot: Snapshot) -> list[Step[Move]]:
    conf = site.slurm.conf.path
    is_wanted = site.config.enable_topology or topology_yaml.author(conf) is topology_yaml.Author.US
    if not (is_wanted and yaml_is_in_force(site)):
        return []
    defined = topology_yaml.read(topology_yaml.beside(conf))
    homes = {str(topology.topology): topology.places() for topology in defined}
    if TREE not in homes:
        return []
    in_tree = site.slurm.nodes_in_topology(TREE)
    if not in_tree:
        raise SlurmError("slurmctld has not loaded topology.yaml. Run `scontrol reconfigure`.")
    tree = homes.pop(TREE)
    wanted = {
        name: place
        for name, node in snapshot.nodes.items()
        if not any(name in places for places in homes.values())
        if (place := _new_place(snapshot, node, tree.get(name), is_in_tree=name in in_tree))
    }
    verb = "Would move" if site.dry_run else "Moved"
    return [
        Step(Move(nodes, place), f"{verb} {hostlist.fold(nodes)} to {place}.")
        for place, nodes in sorted(map_reduce(wanted, wanted.__getitem__).items())[:_MOST_CALLS]
    ]


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Move]]) -> list[Step[Move]]:
    done = []
    for step in steps:
        with site.best_effort(f"place {hostlist.fold(step.subject.nodes)} in the topology"):
            site.slurm.set_topology(*step.subject)
            done.append(step)
    return done


def _new_place(
    snapshot: Snapshot, node: Node, home: Route | None, *, is_in_tree: bool
) -> str | None:
    """Return where a node belongs, unless it is there. `home` is its place in the file."""
    if home is None and "dynamic_norm" in node.state:
        home = switches.OTHERS
    placed_by_the_site = node.topology and not node.topology.startswith(OUR_PLACE)
    if home is None or switches.ROOT not in home or placed_by_the_site:
        return None
    serving = snapshot.vm_of(node.name) if node.up or node.booting else None
    by_host = serving and switches.route_to_host(serving.zone, serving.physical_host or "")
    # Slurm puts a node back when it powers down. Before 25.11.3 it may drop it from the tree.
    if is_in_tree and not by_host:
        return None
    place = ":".join((TREE, *(by_host or home[home.index(switches.ROOT) :])))
    return None if is_in_tree and node.topology == place else place


TASK = Task("place the nodes in the topology", plan, apply)
