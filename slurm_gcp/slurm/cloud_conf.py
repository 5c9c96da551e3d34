"""cloud.conf, fitted beside a site's own slurm.conf. What the site has set is never overridden."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from slurm_gcp.config.names import unusable_tpus
from slurm_gcp.config.schema import Config, Nodeset, TpuNodeset
from slurm_gcp.model.errors import UsageError
from slurm_gcp.slurm import (
    cloud_nodes,
    cloud_topology,
    conf_advice,
    from_google,
    generated,
    hazards,
    hostlist,
    job_defaults,
    prolog,
    site_conf,
    suspension,
    switches,
)
from slurm_gcp.slurm.cloud_nodes import Hardware
from slurm_gcp.slurm.cloud_topology import Layout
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
_COMMA_PARAMETERS = (
    "SlurmctldParameters",
    "LaunchParameters",
    "SchedulerParameters",
    "PrivateData",
    "GresTypes",
)
_LISTS = (*_COMMA_PARAMETERS, "PrologFlags", "ReconfigFlags", "TopologyParam", "SuspendExcParts")
# The greatest Weight that Slurm takes as a number.
_HEAVIEST = 2**32 - 3


@dataclass(frozen=True)
class Surroundings:
    # The site's own settings, and those of the cloud.conf that Google's scripts left, if any.
    site: SlurmConf
    google: SlurmConf | None
    version: Version
    hooks: Path
    # Whether the site's gres.conf turns AutoDetect on for every node.
    detects_gres: bool = False


@dataclass(frozen=True)
class Draft:
    cloud_conf: str
    gres_conf: str
    needs_gres_conf: bool
    advice: list[str]
    # None unless Slurm reads topology.yaml, or is to.
    topology: Layout | None


def nodesets_with_nodes(config: Config) -> list[Nodeset | TpuNodeset]:
    nodesets: list[Nodeset | TpuNodeset] = [*config.nodeset.values(), *unusable_tpus(config)]
    return [nodeset for nodeset in nodesets if nodeset.size]


def draft(config: Config, hardware: Mapping[str, Hardware], around: Surroundings) -> Draft:
    """`hardware` has each nodeset that is made from an instance template."""
    site = around.site
    own = site_conf.nodes(site)
    node_defaults = site_conf.defaults(site, "NodeName")
    nodes = {
        nodeset.nodeset_name: cloud_nodes.node_line(
            config, nodeset, hardware.get(nodeset.nodeset_name), node_defaults, _weight(config, own)
        )
        for nodeset in nodesets_with_nodes(config)
    }
    nodesets = cloud_nodes.nodeset_lines(config, nodes)
    gpus = {name: sizes.gpus for name, sizes in hardware.items()}
    topology = cloud_topology.layout(config, gpus, site, around.version)
    partitions = list(_partitions(config, nodes, own, around, topology.chosen if topology else {}))
    exposed = _exposed(config, own, _with_lines(site, partitions), around)
    scripts, script_advice = _scripts(config, around)
    wanted = _wanted(config, nodes, exposed, around, topology) | scripts
    notice = max((machine.preemption_notice for machine in hardware.values()), default=0)
    if notice > kill_wait(site):
        wanted["KillWait"] = str(notice)
    settings, advice = _fitted(config, wanted, around)
    settings |= prolog.setting(config, site, around.version)
    devices = [
        line
        for node in nodes.values()
        for line in cloud_nodes.gres_lines(node, site_detects=around.detects_gres)
    ]
    text = generated.render(
        generated.CLOUD_CONF,
        settings=settings,
        nodesets=nodesets,
        partitions=partitions,
        summary=generated.summary_comment(config),
    )
    advice += [*script_advice, *conf_advice.on_settings(config, site, around.version, exposed)]
    return Draft(
        text,
        generated.render(generated.GRES_CONF, devices=devices),
        bool(devices),
        [*advice, *conf_advice.on_partitions(config, site), *(topology.advice if topology else ())],
        topology,
    )


def kill_wait(conf: SlurmConf) -> int:
    """Return the seconds that a requeued job has between SIGTERM and SIGKILL."""
    written = conf.get("KillWait") or ""
    return int(written) if written.isdecimal() else 30


def _weight(config: Config, own: Mapping[str, Line]) -> int | None:
    """Return the Weight that puts a cloud node after all of the site's own.

    There is none if it would also put it after a nodeset that was given a weight so as to follow.
    """
    if not (fixed := hazards.fixed_nodes(own)):
        return None
    weight = min(max(map(site_conf.weight, fixed.values())) + 1, _HEAVIEST)
    given = (
        site_conf.weight(lowered(nodeset.node_conf)) for nodeset in nodesets_with_nodes(config)
    )
    return None if any(1 < theirs <= weight for theirs in given) else weight


def _partitions(
    config: Config,
    nodes: Mapping[str, Line],
    own: Mapping[str, Line],
    around: Surroundings,
    topologies: Mapping[str, str],
) -> Iterator[Line]:
    site = around.site
    general = {key: site.get(key) or "" for key in job_defaults.GLOBAL_KEYS}
    defaults = general | site_conf.defaults(site, "PartitionName")
    for name, partition in config.partitions.items():
        line = cloud_nodes.partition_line(
            config,
            partition,
            nodes,
            defaults,
            site_nodes=[
                own[n] for n in site_conf.members(site, own, ",".join(partition.site_nodes))
            ],
            may_be_default=site_conf.default_partition(site) is None,
            version=around.version,
        )
        if name in topologies and "topology" not in lowered(line):
            line["Topology"] = topologies[name]
        yield line


def _exposed(
    config: Config, own: Mapping[str, Line], whole: SlurmConf, around: Surroundings
) -> list[str]:
    """Return the site's nodes that Slurm would power down against the site's wish."""
    site, fixed = around.site, hazards.fixed_nodes(own)
    meant = set(
        suspension.suspended(site, fixed, around.version) if config.site_suspend_program else ()
    )
    exposed = [n for n in suspension.suspended(whole, fixed, around.version) if n not in meant]
    if exposed and (theirs := site.find("SuspendExcNodes")):
        raise UsageError(
            f"{where(theirs[-1])}: a SuspendTime covers {hostlist.fold(exposed)}, which Slurm "
            "would then power down. Add them at the end of this SuspendExcNodes."
        )
    return exposed


def _wanted(
    config: Config,
    nodes: Mapping[str, Line],
    exposed: list[str],
    around: Surroundings,
    yaml: Layout | None,
) -> Line:
    """Return the global settings that we would write, if the site had none."""
    given, old = config.cloud_parameters, around.version < (23, 11)
    private = [*given.private_data, *(["cloud"] if around.version < (23, 2) else [])]
    gres = [name for node in nodes.values() for name in cloud_nodes.gres_names(node)]
    omitted = {
        key.lower()
        for partition in config.partitions.values()
        for key in partition.partition_conf_omit
    }
    wanted = {
        "ResumeProgram": around.hooks / "resume.py",
        "ResumeFailProgram": around.hooks / "suspend.py",
        "SuspendProgram": around.hooks / "suspend.py",
        "ResumeRate": given.resume_rate or 0,
        "SuspendRate": given.suspend_rate or 0,
        # Slurm's own defaults are too short for a VM, in a partition that sets none.
        "ResumeTimeout": given.resume_timeout
        or (cloud_nodes.RESUME_TIMEOUT if "resumetimeout" in omitted else None),
        "SuspendTimeout": given.suspend_timeout
        or (cloud_nodes.SUSPEND_TIMEOUT if "suspendtimeout" in omitted else None),
        "SlurmdTimeout": given.slurmd_timeout,
        "UnkillableStepTimeout": given.unkillable_step_timeout,
        "SlurmctldParameters": ",".join(
            ["enable_configless", "power_save_interval=1", *(["cloud_reg_addrs"] if old else [])]
        ),
        "SchedulerParameters": ",".join(given.scheduler_parameters),
        "PrivateData": ",".join(dict.fromkeys(private)),
        "GresTypes": ",".join(dict.fromkeys(gres)),
        # Before 23.11 a node cannot pass a message on to one that has no DNS record.
        "TreeWidth": given.tree_width or (conf_advice.NO_FORWARDING if old else None),
        "PrologFlags": given.prolog_flags,
        "SwitchType": given.switch_type,
        "SuspendExcNodes": ",".join([*_never_suspended(config), *_folded(exposed)]),
        "SuspendExcParts": ",".join(
            name for name, partition in config.partitions.items() if partition.partition_nodeset_dyn
        ),
    }
    if config.enable_topology:
        wanted["TopologyPlugin"] = None if yaml else _TREE
        wanted["TopologyParam"] = given.topology_param
        # Sync reconfigures. KeepPartInfo would also shut out later edits of a partition's line.
        if not (yaml or site_conf.keeps_partition_states(around.site)):
            wanted["ReconfigFlags"] = "KeepPartState"
    if around.google:
        under_a_tree = bool(yaml and yaml.text) or switches.in_use(config, around.site)
        kept = from_google.kept(around.google, under_a_tree=under_a_tree)
        wanted |= {key: wanted.get(key) or value for key, value in kept.items()}
    # Before 23.11 a node that registers itself cannot be put in the tree.
    if config.nodeset_dyn and config.enable_topology and old:
        wanted["TopologyParam"] = _with_option(wanted.get("TopologyParam"), "TopoOptional")
    # Only with an epilog do old releases reset the GRES of a job that is requeued while it boots.
    if old and (gres or around.site.get("GresTypes")) and not around.site.find("EpilogSlurmctld"):
        wanted["EpilogSlurmctld"] = "/bin/true"
    if around.version >= (25, 5):
        scheduler = wanted["SchedulerParameters"]
        wanted["SchedulerParameters"] = _with_option(scheduler, "requeue_on_resume_failure")
    return {key: str(value) for key, value in wanted.items() if value not in (None, "")}


def _with_option(options: object, option: str) -> str:
    return ",".join(filter(None, dict.fromkeys([*str(options or "").split(","), option])))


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
    """Return the site's settings, followed by partition lines of ours."""
    ours = (
        Setting(key, name, Path(generated.CLOUD_CONF), 0, generated.assignments(dict(rest)))
        for (key, name), *rest in map(dict.items, lines)
    )
    return SlurmConf(site.path, (*site.settings, *ours))


def _folded(names: list[str]) -> list[str]:
    return [hostlist.fold(names)] if names else []


def _never_suspended(config: Config) -> Iterator[str]:
    for nodeset in nodesets_with_nodes(config):
        kubernetes = isinstance(nodeset, Nodeset) and nodeset.gke_nodepool
        if count := nodeset.size if kubernetes else nodeset.node_count_static:
            yield cloud_nodes.hosts(config, nodeset, count)


def _fitted(config: Config, wanted: Line, around: Surroundings) -> tuple[Line, list[str]]:
    """Return the settings that are ours to write, and what to do about the others."""
    site = around.site
    settings, advice = {}, []
    for key, value in wanted.items():
        theirs = next(reversed(site.find(key)), None)
        if theirs is None:
            if key in _COMMA_PARAMETERS and config.cloud_parameters.no_comma_params:
                advice.append(f"Add {key}={value} to {site.path}: no_comma_params leaves it out.")
            else:
                settings[key] = value
        elif key in (*_LISTS, "SuspendExcNodes"):
            if missing := _missing(key, value, around):
                advice.append(f"{where(theirs)}: add {missing} to {key}.")
        elif theirs.value.lower() != value.lower() and not site_conf.same_file(
            site_conf.program(site, key) or "", value
        ):
            advice.append(
                f"{where(theirs)}: {key}={theirs.value} stands. Cloud nodes want {key}={value}."
            )
    return settings, advice


def _missing(key: str, ours: str, around: Surroundings) -> str:
    if key == "SuspendExcNodes":
        nodes: dict[str, Line] = {name: {} for name in hostlist.expand(ours)}
        return hostlist.fold(nodes.keys() - suspension.excepted(around.site, nodes, around.version))
    present = around.site.words(key)
    return ",".join(w for w in ours.split(",") if w.lower().partition("=")[0] not in present)
