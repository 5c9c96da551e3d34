"""What `conf` tells a site about the settings that it leaves to it."""

from collections.abc import Iterator

from slurm_gcp.config.schema import Config
from slurm_gcp.slurm import cloud_nodes, hostlist, site_conf, switches
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.generated import lowered
from slurm_gcp.slurm.site_conf import where
from slurm_gcp.slurm.version import Version

# The TreeWidth at which no node passes messages on.
NO_FORWARDING = 65533


def on_settings(
    config: Config, site: SlurmConf, version: Version, exposed: list[str]
) -> Iterator[str]:
    """`exposed` has the site's nodes that cloud.conf spares from a SuspendTime."""
    given = config.cloud_parameters
    if exposed:
        yield (
            f"A SuspendTime covers {hostlist.fold(exposed)}, so cloud.conf lists them in "
            "SuspendExcNodes. Run `slurm-gcp conf` when you add a node, or it will be suspended."
        )
    if config.site_resume_program and not (site.get("ResumeRate") and site.get("SuspendRate")):
        yield (
            "cloud.conf sets no limit on how many nodes power up or down in a minute, and that "
            f"holds for yours too. If they need one, set ResumeRate and SuspendRate in {site.path}."
        )
    for theirs in site.find("SlurmctldParameters")[-1:]:
        if "idle_on_node_suspend" in theirs.value.lower():
            yield (
                f"{where(theirs)}: remove idle_on_node_suspend. It lifts every DRAIN and DOWN "
                "when a node powers down, an administrator's included."
            )
    if version < (23, 11) and (given.tree_width or NO_FORWARDING) < NO_FORWARDING:
        yield (
            f"With tree_width {given.tree_width}, nodes must find one another in DNS before "
            "Slurm 23.11. If they cannot, remove cloud_parameters.tree_width."
        )
    if given.topology_plugin and not config.enable_topology:
        yield "cloud_parameters.topology_plugin has no effect until enable_topology is true."
    if config.nodeset_dyn and not site.get("MaxNodeCount"):
        yield f"Set MaxNodeCount in {site.path}, or no node of nodeset_dyn can register."
    if config.nodeset_dyn and config.enable_topology and version < (23, 11):
        yield (
            "Before Slurm 23.11 the nodes of nodeset_dyn cannot be put in the tree, so it takes "
            "TopoOptional: only jobs that ask for --switches are placed by the tree."
        )
    elif (
        config.nodeset_dyn
        and switches.in_use(config, site)
        and not (config.enable_topology or switches.is_optional(site))
    ):
        yield (
            "Slurm rejects jobs for a node of nodeset_dyn that is not in your tree of switches. "
            "Add TopoOptional to TopologyParam, or from Slurm 23.11 set enable_topology."
        )
    if (
        config.enable_topology
        and version < (25, 5)
        and site.path.with_name("topology.yaml").exists()
    ):
        yield "From 25.05 Slurm reads topology.yaml and ignores topology.conf. Move it aside."


def on_partitions(config: Config, site: SlurmConf) -> Iterator[str]:
    default = site_conf.default_partition(site)
    for name, partition in config.partitions.items():
        if default and site_conf.is_yes(lowered(partition.partition_conf).get("default", "")):
            yield (
                f"Partition {default} stays the default. To make {name} the default, remove "
                f"Default=YES from partition {default} in slurm.conf."
            )
        if partition.partition_nodeset_dyn and partition.partition_nodeset:
            yield (
                f"Partition {name} has a dynamic nodeset, so Slurm suspends none of its nodes, "
                "and their VMs run until deleted. Give the dynamic nodeset its own partition."
            )
    for name, line in site.partitions.items():
        if line.get("nodes", "").upper() == "ALL":
            yield (
                f"Partition {name} has Nodes=ALL, so its jobs will start cloud nodes too. "
                "List its nodes if that is not meant."
            )
    defaults = site_conf.defaults(site, "PartitionName")
    if policy := sorted(defaults.keys() - cloud_nodes.PARTITION_KEYS_WE_SET):
        yield (
            f"PartitionName=DEFAULT lines above the Include give cloud partitions their "
            f"{', '.join(policy)}. Set those in partition_conf where they should differ."
        )
