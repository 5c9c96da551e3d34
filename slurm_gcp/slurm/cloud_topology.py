"""What topology.yaml should hold for the cloud nodes, and which topology each partition takes.

The file has only places that are known before any VM exists. Sync moves a node with scontrol.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from more_itertools import chunked, map_reduce

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Config, Nodeset, Partition, TpuNodeset
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.placement import domain_size
from slurm_gcp.slurm import conf_file, generated, hostlist, site_conf, switches, topology_yaml
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.generated import Line, lowered
from slurm_gcp.slurm.topology_yaml import TREE, Author, Block, Blocks, Switch, Topology, Tree
from slurm_gcp.slurm.version import Version

_SITE_BLOCKS = "site"
_HEADING = (
    f"{generated.MARK} Change config.yaml or topology.conf, and run `slurm-gcp conf`.\n"
    f"# If you remove this file, run `{topology_yaml.FORGET_PLACES}` before the next\n"
    "# reconfigure or restart. Otherwise slurmctld ends.\n"
)
_PAGE = 4096


@dataclass
class Layout:
    path: Path
    # The whole file, if it is ours to write.
    text: str | None = None
    # What the site's own file lacks.
    to_add: str = ""
    # By partition, where its line must name one.
    chosen: dict[str, str] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)


def is_ours(config: Config, slurm_conf: Path, version: Version) -> bool:
    """Whether `conf` writes topology.yaml. One that is there would stay in force, and go stale."""
    if version < topology_yaml.SINCE:
        return False
    author = topology_yaml.author(slurm_conf)
    return author is not Author.SITE if author else config.enable_topology


def layout(
    config: Config, gpus: Mapping[str, int], site: SlurmConf, version: Version
) -> Layout | None:
    """Return None if topology.yaml plays no part. `gpus` has a VM's number, by nodeset."""
    sizes = {
        name: (nodeset.has_static_groups and nodeset.slice_size)
        or domain_size(nodeset.accelerator_topology, gpus.get(name, 0))
        for name, nodeset in config.nodeset.items()
        if nodeset.accelerator_topology and nodeset.size and not nodeset.tpu_topology
    }
    if is_ours(config, site.path, version):
        return _whole_file(config, sizes, site)
    path = topology_yaml.in_force(site.path, version)
    return _beside_the_sites(config, sizes, site, path) if path else None


def carried_over(config: Config, site: SlurmConf) -> list[Topology]:
    """Return the tree of every node, and the site's blocks. They stand in for topology.conf."""
    ours = generated.folder(config, site.path) / generated.TOPOLOGY_CONF
    theirs = site_conf.without(conf_file.read_if_there(site.path.with_name("topology.conf")), ours)
    lines = [line.values for line in theirs.lines]
    has_blocks = site.plugin("TopologyPlugin") == "block"
    own = [] if has_blocks else [line for line in lines if "switchname" in line]
    placed = switches.routes(own)
    everything = dict.fromkeys([*_cloud_nodes(config), *site_conf.nodes(site)])
    tree = _tree(config, [node for node in everything if node not in placed], own)
    blocks = [Block(ln["blockname"], ln.get("nodes")) for ln in lines if "blockname" in ln]
    if not (has_blocks and blocks):
        return [Topology(TREE, cluster_default=True, tree=tree)]
    sizes = [int(size) for size in (theirs.get("BlockSizes") or "").split(",") if size.isdecimal()]
    default = Topology(_SITE_BLOCKS, cluster_default=True, block=Blocks(sizes or None, blocks))
    return [default, Topology(TREE, tree=tree)]


def _whole_file(config: Config, sizes: Mapping[str, int], site: SlurmConf) -> Layout:
    topologies = [*carried_over(config, site), *_blocks(config, sizes)]
    _refuse_lost_names(config, site, topologies)
    text = _HEADING + topology_yaml.text(topologies)
    # Google's scripts avoid such a size too. Their reason is unknown, and it costs nothing.
    text += "" if len(text.encode()) % _PAGE else "\n"
    result = Layout(topology_yaml.beside(site.path), text)
    default = site_conf.defaults(site, "PartitionName").get("topology") or topologies[0].topology
    for name, partition in config.partitions.items():
        if (wanted := _wanted(config, partition, sizes)) != default:
            result.chosen[name] = wanted
    result.advice += _advice(config, site, result.path, topologies)
    return result


def _beside_the_sites(
    config: Config, sizes: Mapping[str, int], site: SlurmConf, path: Path
) -> Layout:
    result, defined = Layout(path), topology_yaml.read(path)
    by_name = {str(topology.topology): topology for topology in defined}
    ours = [Topology(TREE, tree=_tree(config, _cloud_nodes(config), [])), *_blocks(config, sizes)]
    lacking = [one for one in ours if not _covers(by_name.get(one.topology), one)]
    if lacking and config.enable_topology and _cloud_nodes(config):
        result.to_add = topology_yaml.text(lacking)
        result.advice.append(
            f"{path} is yours, so it is not changed. For enable_topology, add "
            f"{', '.join(one.topology for one in lacking)} to it as printed, in place of any "
            "topology of that name. Then run `slurm-gcp conf` again."
        )
    usable = {one.topology for one in ours if one not in lacking}
    inherited = site_conf.defaults(site, "PartitionName").get("topology")
    for name, partition in config.partitions.items():
        if "topology" in lowered(partition.partition_conf):
            continue
        nodes = [node for ns in _nodesets(config, partition) for node in node_names(config, ns)]
        wanted = _wanted(config, partition, sizes)
        if wanted in usable and not partition.site_nodes:
            result.chosen[name] = wanted
        elif other := topology_yaml.for_partition(path, defined, name, nodes, inherited):
            result.chosen[name] = other
    return result


def _covers(theirs: Topology | None, ours: Topology) -> bool:
    return theirs is not None and ours.places().items() <= theirs.places().items()


def _cloud_nodes(config: Config) -> list[str]:
    nodesets: list[Nodeset | TpuNodeset] = [*config.nodeset.values(), *config.nodeset_tpu.values()]
    return [node for nodeset in nodesets for node in node_names(config, nodeset)]


def _nodesets(config: Config, partition: Partition) -> list[Nodeset]:
    return [config.nodeset[name] for name in partition.partition_nodeset]


def _tree(config: Config, nodes: list[str], sites_lines: list[Line]) -> Tree:
    ours = switches.lines_of(switches.build(config.slurm_cluster_name, nodes, {}))
    lines = [*sites_lines, *map(lowered, ours)]
    return Tree([Switch(ln["switchname"], ln.get("switches"), ln.get("nodes")) for ln in lines])


def _blocks(config: Config, sizes: Mapping[str, int]) -> Iterator[Topology]:
    """Cut the nodes by number, as their placement policies are, so that a block is one domain."""
    for size, names in sorted(map_reduce(sizes, sizes.__getitem__).items()):
        blocks = [
            Block(f"{name}_{number}", hostlist.fold(nodes))
            for name in names
            for number, nodes in enumerate(chunked(node_names(config, config.nodeset[name]), size))
        ]
        yield Topology(_blocks_name(size), block=Blocks([size], blocks))


def _blocks_name(size: int) -> str:
    return f"{topology_yaml.BLOCKS}{size}"


def _wanted(config: Config, partition: Partition, sizes: Mapping[str, int]) -> str:
    """Blocks are enforced, so a partition takes them only if all its nodes are in equal ones."""
    others = (
        partition.site_nodes + partition.partition_nodeset_dyn + partition.partition_nodeset_tpu
    )
    found = {sizes.get(ns.nodeset_name) for ns in _nodesets(config, partition) if ns.size}
    size = found.pop() if len(found) == 1 and not others else None
    return _blocks_name(size) if size else TREE


def _refuse_lost_names(config: Config, site: SlurmConf, topologies: list[Topology]) -> None:
    names = [topology.topology for topology in topologies]
    lines = {site_conf.where(line): line.attributes for line in site.find("PartitionName")}
    lines |= {
        f"partitions.{name}.partition_conf": lowered(partition.partition_conf)
        for name, partition in config.partitions.items()
    }
    for place, line in lines.items():
        if line.get("topology", names[0]) not in names:
            raise UsageError(
                f"{place}: Topology={line['topology']} will not be in the new topology.yaml. "
                f"Remove that setting, or name one of {', '.join(names)}."
            )


def _advice(
    config: Config, site: SlurmConf, path: Path, topologies: list[Topology]
) -> Iterator[str]:
    author = topology_yaml.author(site.path)
    if author is Author.GOOGLE:
        yield (
            f"{path} was left by Google's scripts, and would stay in force as it is. Ours takes "
            "its place. Edits that you made to it do not carry over."
        )
    if author and not config.enable_topology:
        yield (
            f"{path} is kept up to date although enable_topology is off, since Slurm reads it. "
            f"To do without, delete it, run `{topology_yaml.FORGET_PLACES}`, and then run "
            "`slurm-gcp conf` again."
        )
    tree = next(topology for topology in topologies if topology.tree)
    roots = {route[0] for route in tree.places().values()}
    if author is not Author.US and (roots - {switches.ROOT} or not tree.cluster_default):
        yield (
            f"With {path}, Slurm ignores topology.conf. Yours is copied into it, so run "
            "`slurm-gcp conf` after each edit of topology.conf."
        )
    if len(roots) > 1 and tree.cluster_default and "routetree" in site.words("TopologyParam"):
        yield (
            "TopologyParam routes messages along the tree of switches, and no switch joins your "
            f"nodes to the cloud's. Remove RouteTree, or join your top switch and `{switches.ROOT}`"
            " in topology.conf."
        )
