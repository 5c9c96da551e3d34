"""The tree of switches in cloud_topology.conf.

The file is the only record of where nodes are, so `conf` and sync build on each other's work.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from more_itertools import map_reduce

from slurm_gcp.config.names import split_name
from slurm_gcp.config.schema import Config
from slurm_gcp.slurm import conf_file, generated, hostlist, site_conf
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.generated import Line

# A node's switches, from the root down to its leaf.
Route = tuple[str, ...]
Tree = dict[str, Route]

ROOT = "gcp"
# Where the nodes hang that are in no nodeset.
OTHERS: Route = (ROOT, f"{ROOT}_other")


def route_to_host(zone: str, physical_host: str) -> Route | None:
    """Return the route to a VM whose host is /CLUSTER/RACK/HOST.

    >>> route_to_host("us-east1-b", "/aaa/bbb/ccc")[:2]
    ('gcp', 'gcp_us-east1-b')
    """
    parts = physical_host.strip("/").split("/")[:2]
    if len(parts) < 2:
        return None
    # The cloud's ids are long, and opaque: they need not be words that Slurm can read.
    above = ("/".join([zone, *parts[: depth + 1]]).encode() for depth in range(len(parts)))
    digests = (hashlib.sha256(prefix).hexdigest()[:10] for prefix in above)
    return (ROOT, f"{ROOT}_{zone}", *(f"{ROOT}_{digest}x" for digest in digests))


def build(cluster: str, nodes: Iterable[str], routes: Mapping[str, Route]) -> Tree:
    """Place every node: by its route if it has one, and otherwise with its nodeset."""

    def unplaced(node: str) -> Route:
        name = split_name(cluster, node)
        return (ROOT, f"{ROOT}_nodeset_{name.nodeset}") if name else OTHERS

    return {node: routes.get(node) or unplaced(node) for node in nodes}


def not_in_nodesets(tree: Tree) -> list[str]:
    return [node for node, route in tree.items() if route == OTHERS]


def text(tree: Tree) -> str:
    return generated.render(generated.TOPOLOGY_CONF, switches=lines_of(tree))


def lines_of(tree: Tree) -> list[Line]:
    leaves = map_reduce(tree, tree.__getitem__)
    links = {(r[depth], r[depth + 1]) for r in leaves for depth in range(len(r) - 1)}
    children = map_reduce(sorted(links), lambda link: link[0], lambda link: link[1])
    lines = [{"SwitchName": name, "Switches": ",".join(below)} for name, below in children.items()]
    lines += [{"SwitchName": r[-1], "Nodes": hostlist.fold(leaves[r])} for r in sorted(leaves)]
    return lines


def read(path: Path) -> Tree:
    """Return the tree in a file of ours. Any other file gives an empty one."""
    lines = _lines(conf_file.read(path)) if path.is_file() else []
    return {node: route for node, route in routes(lines).items() if route[0] == ROOT}


def routes(switch_lines: Iterable[Line]) -> Tree:
    lines = list(switch_lines)
    parents = {
        child: line["switchname"]
        for line in lines
        for child in hostlist.expand(line.get("switches", ""))
    }
    tree: Tree = {}
    for line in lines:
        route = [line["switchname"]]
        while route[0] in parents and parents[route[0]] not in route:
            route.insert(0, parents[route[0]])
        tree |= dict.fromkeys(hostlist.expand(line.get("nodes", "")), tuple(route))
    return tree


def left_to_us(nodes: Collection[str], slurm_conf: Path, ours: Path) -> list[str]:
    """Return the nodes that the site's own topology.conf does not place.

    Under topology/tree, Slurm rejects a job for a node that is on no switch.
    """
    theirs = conf_file.read_if_there(slurm_conf.with_name("topology.conf"))
    by_the_site = placed(site_conf.without(theirs, ours))
    return [node for node in nodes if node not in by_the_site]


def placed(topology: SlurmConf) -> set[str]:
    return {node for line in _lines(topology) for node in hostlist.expand(line.get("nodes", ""))}


def placed_in(shown: str) -> set[str]:
    """Return the nodes in the answer of `scontrol show topology`."""
    return {node for nodes in re.findall(r" Nodes=(\S+)", shown) for node in hostlist.expand(nodes)}


def roots(topology: SlurmConf) -> int:
    """Count the switches that are below no other."""
    lines = _lines(topology)
    below = {name for line in lines for name in hostlist.expand(line.get("switches", ""))}
    return sum(line["switchname"] not in below for line in lines)


def in_use(config: Config, site: SlurmConf) -> bool:
    return config.enable_topology or site.plugin("TopologyPlugin") == "tree"


def is_optional(conf: SlurmConf) -> bool:
    """Whether only jobs that ask for switches need their nodes to be in the tree."""
    return "topooptional" in conf.words("TopologyParam")


def _lines(conf: SlurmConf) -> list[Line]:
    return [line.values for line in conf.lines if "switchname" in line.values]
