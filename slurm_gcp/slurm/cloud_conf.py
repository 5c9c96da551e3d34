"""cloud.conf, fitted beside a site's own slurm.conf. What the site has set is never overridden."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from more_itertools import flatten

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Config, Nodeset, TpuNodeset
from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import cloud_nodes, generated, hostlist, site_conf
from slurm_gcp.slurm.cloud_nodes import Hardware
from slurm_gcp.slurm.conf_file import Setting, SlurmConf
from slurm_gcp.slurm.generated import Line, lowered
from slurm_gcp.slurm.site_conf import where
from slurm_gcp.slurm.version import Version

# Where Google's images keep the scripts that the configuration names.
_SCRIPTS = "/slurm/custom_scripts"
_SCRIPT_SETTINGS = {
    "prolog_scripts": ("Prolog", f"{_SCRIPTS}/prolog.d/*"),
    "epilog_scripts": ("Epilog", f"{_SCRIPTS}/epilog.d/*"),
    "task_prolog_scripts": ("TaskProlog", f"{_SCRIPTS}/task_prolog.d/task-prolog"),
    "task_epilog_scripts": ("TaskEpilog", f"{_SCRIPTS}/task_epilog.d/task-epilog"),
}
_TREE = "topology/tree"
# Google's scripts set these whatever the configuration says, and jobs may rely on them.
_KEPT_FROM_GOOGLE = ("LaunchParameters", "SchedulerParameters", "JobSubmitPlugins")
_COMMA_PARAMETERS = (
    "SlurmctldParameters",
    "LaunchParameters",
    "SchedulerParameters",
    "PrivateData",
    "GresTypes",
)
_HOSTLISTS = ("SuspendExcNodes", "SuspendExcParts")
_NO_FORWARDING = 65533


@dataclass(frozen=True)
class Surroundings:
    # The site's own settings, and those of the cloud.conf that Google's scripts left, if any.
    site: SlurmConf
    google: SlurmConf | None
    version: Version
    hooks: Path


@dataclass(frozen=True)
class Draft:
    cloud_conf: str
    gres_conf: str
    has_gpus: bool
    advice: list[str]


def nodesets_with_nodes(config: Config) -> list[Nodeset | TpuNodeset]:
    nodesets: list[Nodeset | TpuNodeset] = [*config.nodeset.values(), *config.nodeset_tpu.values()]
    return [each for each in nodesets if each.size]


def refuse_clashes(config: Config, around: Surroundings) -> None:
    """Raise if the site has other hooks, another kind of topology, or one of our names."""
    site = around.site
    for key, program in (("ResumeProgram", "resume.py"), ("SuspendProgram", "suspend.py")):
        for theirs in site.find(key)[-1:]:
            if theirs.value and not site_conf.same_file(theirs.value, around.hooks / program):
                raise UsageError(
                    f"{where(theirs)}: {key} is {theirs.value}, and Slurm has only one. "
                    f"Remove that line, or make it {around.hooks / program}."
                )
    plugin = site.get("TopologyPlugin") or config.cloud_parameters.topology_plugin or _TREE
    if config.enable_topology and plugin.rpartition("/")[2] not in ("tree", "none", "default"):
        raise UsageError(
            f"enable_topology writes a tree of switches, which {plugin} cannot read. "
            f"Use {_TREE}, or turn enable_topology off."
        )
    nodesets = nodesets_with_nodes(config)
    nodes = {name for each in nodesets for name in node_names(config, each)}
    # A partition's Nodes= names nodes and nodesets alike, so they share one namespace.
    hosts = nodes | {each.nodeset_name for each in nodesets} | config.nodeset_dyn.keys()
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


def draft(config: Config, hardware: Mapping[str, Hardware], around: Surroundings) -> Draft:
    """`hardware` has each nodeset that is made from an instance template."""
    site = around.site
    node_defaults = site_conf.defaults(site, "NodeName")
    nodes = {
        each.nodeset_name: cloud_nodes.node_line(
            config, each, hardware.get(each.nodeset_name), node_defaults
        )
        for each in nodesets_with_nodes(config)
    }
    partition_defaults = site_conf.defaults(site, "PartitionName")
    vacant = site_conf.default_partition(site) is None
    partitions = [
        cloud_nodes.partition_line(config, each, nodes, partition_defaults, may_be_default=vacant)
        for each in config.partitions.values()
    ]
    if around.version < (23, 2):
        partitions = [
            {key: value for key, value in line.items() if key.lower() != "powerdownonidle"}
            for line in partitions
        ]
    exposed = site_conf.suspendable(site, map(lowered, partitions))
    if exposed and (theirs := site.find("SuspendExcNodes")):
        raise UsageError(
            f"{where(theirs[-1])}: a SuspendTime covers {hostlist.fold(exposed)}, which Slurm "
            "would then power down. Add them to this SuspendExcNodes, or remove that SuspendTime."
        )
    scripts, script_advice = _scripts(config, around)
    settings, advice = _fitted(config, _wanted(config, nodes, exposed, around) | scripts, site)
    nodesets = cloud_nodes.nodeset_lines(config, nodes)
    whole = _with_lines(site, [*flatten(nodesets), *partitions])
    advice += [*script_advice, *_idle_advice(config, whole)]
    devices = [line for node in nodes.values() for line in cloud_nodes.gres_lines(node)]
    return Draft(
        generated.render(
            generated.CLOUD_CONF,
            settings=settings,
            nodesets=nodesets,
            partitions=partitions,
        ),
        generated.render(generated.GRES_CONF, devices=devices),
        bool(devices),
        [*advice, *_setting_advice(config, exposed, around), *_partition_advice(config, site)],
    )


def _wanted(
    config: Config, nodes: Mapping[str, Line], exposed: list[str], around: Surroundings
) -> Line:
    """Return the global settings that we would write, if the site had none."""
    given, old = config.cloud_parameters, around.version < (23, 11)
    private = [*given.private_data, *(["cloud"] if around.version < (23, 2) else [])]
    gres = [name for node in nodes.values() for name in cloud_nodes.gres_names(node)]
    wanted = {
        "ResumeProgram": around.hooks / "resume.py",
        "ResumeFailProgram": around.hooks / "suspend.py",
        "SuspendProgram": around.hooks / "suspend.py",
        "ResumeRate": given.resume_rate or 0,
        "SuspendRate": given.suspend_rate or 0,
        "ResumeTimeout": given.resume_timeout,
        "SuspendTimeout": given.suspend_timeout,
        "SlurmdTimeout": given.slurmd_timeout,
        "UnkillableStepTimeout": given.unkillable_step_timeout,
        "SlurmctldParameters": ",".join(
            ["enable_configless", "power_save_interval=1", *(["cloud_reg_addrs"] if old else [])]
        ),
        "SchedulerParameters": ",".join(given.scheduler_parameters),
        "PrivateData": ",".join(dict.fromkeys(private)),
        "GresTypes": ",".join(dict.fromkeys(gres)),
        # Before 23.11 a node cannot pass a message on to one that has no DNS record.
        "TreeWidth": given.tree_width or (_NO_FORWARDING if old else None),
        "PrologFlags": given.prolog_flags,
        "SwitchType": given.switch_type,
        "SuspendExcNodes": ",".join([*_never_suspended(config), *_folded(exposed)]),
        "SuspendExcParts": ",".join(
            name for name, each in config.partitions.items() if each.partition_nodeset_dyn
        ),
    }
    if config.enable_topology:
        wanted["TopologyPlugin"] = _TREE
        wanted["TopologyParam"] = given.topology_param
        # Sync reconfigures. KeepPartInfo would also shut out later edits of a partition's line.
        if not site_conf.keeps_partition_states(around.site):
            wanted["ReconfigFlags"] = "KeepPartState"
    if around.google:
        wanted |= {key: wanted.get(key) or around.google.get(key) for key in _KEPT_FROM_GOOGLE}
    return {key: str(value) for key, value in wanted.items() if value not in (None, "")}


def _scripts(config: Config, around: Surroundings) -> tuple[Line, list[str]]:
    """These settings bind every node, and one that lacks the script drains or fails its job."""
    settings, advice = {}, []
    for option, (key, path) in _SCRIPT_SETTINGS.items():
        if not getattr(config, option) or around.site.find(key):
            continue
        if around.google and around.google.get(key) and not site_conf.nodes(around.site):
            settings[key] = path
        else:
            advice.append(
                f"{option} is set, but cloud.conf has no {key}: it would apply to every node, and "
                f"only Google's images have {path}. Put the scripts on every node, and set {key} "
                f"in {around.site.path}."
            )
    return settings, advice


def _with_lines(site: SlurmConf, lines: list[Line]) -> SlurmConf:
    """Return the site's settings, followed by node, nodeset and partition lines of ours."""
    ours = (
        Setting(key, name, Path(generated.CLOUD_CONF), 0, generated.assignments(dict(rest)))
        for (key, name), *rest in map(dict.items, lines)
    )
    return SlurmConf(site.path, (*site.settings, *ours))


def _idle_advice(config: Config, whole: SlurmConf) -> Iterator[str]:
    for name, nodes in cloud_nodes.kept_for_ever(config, whole).items():
        yield (
            f"Partition {name} keeps Slurm from suspending {hostlist.fold(nodes)}, so their idle "
            "VMs are never deleted. Take those nodes out of it, or give it a SuspendTime in "
            "seconds and keep it out of SuspendExcParts."
        )


def _folded(names: list[str]) -> list[str]:
    return [hostlist.fold(names)] if names else []


def _never_suspended(config: Config) -> Iterator[str]:
    for each in nodesets_with_nodes(config):
        kubernetes = isinstance(each, Nodeset) and each.gke_nodepool
        if count := each.size if kubernetes else each.node_count_static:
            yield cloud_nodes.hosts(config, each, count)


def _fitted(config: Config, wanted: Line, site: SlurmConf) -> tuple[Line, list[str]]:
    """Return the settings that are ours to write, and what to do about the others."""
    settings, advice = {}, []
    for key, value in wanted.items():
        theirs = next(reversed(site.find(key)), None)
        if theirs is None:
            if key in _COMMA_PARAMETERS and config.cloud_parameters.no_comma_params:
                advice.append(f"Add {key}={value} to {site.path}: no_comma_params leaves it out.")
            else:
                settings[key] = value
        elif key in (*_COMMA_PARAMETERS, *_HOSTLISTS, "PrologFlags", "ReconfigFlags"):
            if missing := _missing(key, value, theirs.value):
                advice.append(f"{where(theirs)}: add {missing} to {key}.")
        elif theirs.value.lower() != value.lower() and not site_conf.same_file(theirs.value, value):
            advice.append(
                f"{where(theirs)}: {key}={theirs.value} stands. Cloud nodes want {key}={value}."
            )
    return settings, advice


def _missing(key: str, ours: str, theirs: str) -> str:
    if key in _HOSTLISTS:
        listed = hostlist.expand(site_conf.always_spared(theirs))
        return hostlist.fold(set(hostlist.expand(ours)).difference(listed))
    present = {word.partition("=")[0] for word in theirs.lower().split(",")}
    return ",".join(w for w in ours.split(",") if w.lower().partition("=")[0] not in present)


def _setting_advice(config: Config, exposed: list[str], around: Surroundings) -> Iterator[str]:
    site, given = around.site, config.cloud_parameters
    if exposed:
        yield (
            f"A SuspendTime covers {hostlist.fold(exposed)}, so cloud.conf lists them in "
            "SuspendExcNodes. Remove that SuspendTime, or a node added later will be suspended."
        )
    for theirs in site.find("SlurmctldParameters")[-1:]:
        if "idle_on_node_suspend" in theirs.value.lower():
            yield (
                f"{where(theirs)}: remove idle_on_node_suspend. It lifts every DRAIN and DOWN "
                "when a node powers down, an administrator's included."
            )
    if around.version < (23, 11) and (given.tree_width or _NO_FORWARDING) < _NO_FORWARDING:
        yield (
            f"With tree_width {given.tree_width}, nodes must find one another in DNS before "
            "Slurm 23.11. If they cannot, remove cloud_parameters.tree_width."
        )
    if given.topology_plugin and not config.enable_topology:
        yield "cloud_parameters.topology_plugin has no effect until enable_topology is true."
    if config.nodeset_dyn and not site.get("MaxNodeCount"):
        yield f"Set MaxNodeCount in {site.path}, or no node of nodeset_dyn can register."
    if site.get("TopologyPlugin") == _TREE and not config.enable_topology:
        yield (
            f"Under {_TREE}, a node on no switch shares a job with no other. Set enable_topology, "
            "or put the cloud nodes in topology.conf yourself."
        )
    if config.enable_topology and site.path.with_name("topology.yaml").exists():
        yield "From 25.05 Slurm reads topology.yaml and ignores topology.conf. Move it aside."


def _partition_advice(config: Config, site: SlurmConf) -> Iterator[str]:
    default = site_conf.default_partition(site)
    for name, partition in config.partitions.items():
        if default and site_conf.is_yes(lowered(partition.partition_conf).get("default", "")):
            yield (
                f"Partition {default} stays the default. For {name} to be, take Default=YES "
                f"off {default} in slurm.conf."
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
