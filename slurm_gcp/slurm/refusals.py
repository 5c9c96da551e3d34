"""Where a site's slurm.conf and the configuration cannot both stand. Each raises UsageError."""

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Config
from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import cloud_topology, hostlist, site_conf, topology_yaml
from slurm_gcp.slurm.cloud_conf import Surroundings, nodesets_with_nodes
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.site_conf import where

_HOOKS = (
    ("ResumeProgram", "resume.py", "site_resume_program"),
    ("SuspendProgram", "suspend.py", "site_suspend_program"),
)
_NO_TOPOLOGY = ("", "none", "default", "flat")


def refuse_clashes(config: Config, around: Surroundings) -> None:
    site_conf.check_hostlists(around.site)
    _other_hooks(around)
    _other_topology(config, around)
    _our_names(config, around.site)
    _unknown_site_nodes(config, around.site)
    _too_many_nodes(config, around.site)


def _other_hooks(around: Surroundings) -> None:
    site, clashes = around.site, []
    for key, ours, option in _HOOKS:
        theirs = site_conf.program(site, key)
        if theirs and not site_conf.same_file(theirs, around.hooks / ours):
            clashes.append(
                f"{where(site.find(key)[-1])}: {key} is {theirs}, and Slurm has only one. Remove "
                f"that line. To keep it for your other nodes, set `{option}: {theirs}` in "
                "config.yaml."
            )
    if clashes:
        raise UsageError(" ".join(clashes))


def _other_topology(config: Config, around: Surroundings) -> None:
    site = around.site
    if cloud_topology.is_ours(config, site.path, around.version):
        if site.plugin("TopologyPlugin") not in ("tree", "block", *_NO_TOPOLOGY):
            raise UsageError(
                f"{where(site.find('TopologyPlugin')[-1])}: this topology cannot be carried into "
                "our topology.yaml. Write that file yourself, and run `slurm-gcp conf` again."
            )
        return
    if topology_yaml.in_force(site.path, around.version):
        return
    plugin = site.get("TopologyPlugin") or config.cloud_parameters.topology_plugin or ""
    if config.enable_topology and plugin.rpartition("/")[2] not in ("tree", *_NO_TOPOLOGY):
        raise UsageError(
            f"enable_topology writes a tree of switches, which {plugin} cannot read. "
            "Use topology/tree, or turn enable_topology off."
        )


def _our_names(config: Config, site: SlurmConf) -> None:
    nodesets = nodesets_with_nodes(config)
    nodes = {name for nodeset in nodesets for name in node_names(config, nodeset)}
    # A partition's Nodes= names nodes and nodesets alike, so they share one namespace.
    hosts = nodes | {nodeset.nodeset_name for nodeset in nodesets} | config.nodeset_dyn.keys()
    for key, kind, ours in (
        ("PartitionName", "partition", set(config.partitions)),
        ("NodeSet", "nodeset", hosts),
        ("NodeName", "node", hosts),
    ):
        for theirs in site.find(key):
            names = hostlist.expand(theirs.value) if kind == "node" else [theirs.value]
            if both := ours.intersection(names):
                raise UsageError(
                    f"{where(theirs)}: {kind} {hostlist.fold(both)} is defined here, and "
                    "config.yaml uses the same name. Rename or remove one of the two."
                )


def _unknown_site_nodes(config: Config, site: SlurmConf) -> None:
    own = site_conf.nodes(site)
    for name, partition in config.partitions.items():
        try:
            listed = hostlist.expand(",".join(partition.site_nodes))
        except UsageError as error:
            raise UsageError(f"partitions.{name}.site_nodes: {error}") from None
        others = (listed_name for listed_name in listed if listed_name not in own)
        # ALL would take in every cloud nodeset too.
        if unknown := [
            other
            for other in others
            if other.upper() == "ALL" or not any(site_conf.members(site, own, other))
        ]:
            raise UsageError(
                f"partitions.{name}.site_nodes: {hostlist.fold(unknown)} is no node or nodeset of "
                f"{site.path}. List your own nodes by the names that they have there."
            )


def _too_many_nodes(config: Config, site: SlurmConf) -> None:
    own, cloud = (
        len(site_conf.nodes(site)),
        sum(nodeset.size for nodeset in nodesets_with_nodes(config)),
    )
    for limit in site.find("MaxNodeCount")[-1:]:
        if limit.value.isdecimal() and float(limit.value) < own + cloud:
            raise UsageError(
                f"{where(limit)}: MaxNodeCount is {limit.value}, so slurmctld would not start with "
                f"your {own} nodes and {cloud} in the cloud. Set MaxNodeCount={own + cloud}, or "
                "more if nodes register themselves."
            )
