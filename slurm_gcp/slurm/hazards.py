"""What in a site's Slurm files would harm cloud nodes, or the site's own once power saving is on.

`conf` looks at the files that it is about to write, and doctor at those that are there.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_gcp.config.names import managed_nodesets, node_names, nodeset_of, unusable_tpus
from slurm_gcp.config.schema import Config, Nodeset, TpuNodeset
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm import conf_file, generated, hostlist, site_conf, suspension, switches
from slurm_gcp.slurm.conf_file import SlurmConf, Texts
from slurm_gcp.slurm.generated import Line
from slurm_gcp.slurm.site_conf import where
from slurm_gcp.slurm.version import Version

POWER_DOWN_ON_IDLE = "PowerDownOnIdle"
_REBOOTS_WITHOUT_RESUME: Version = (26, 5)
_USUAL_POWER_SAVE_INTERVAL = 10


class Hazard(NamedTuple):
    # Whether something is sure to go wrong, as opposed to likely or by choice.
    grave: bool
    subject: str
    problem: str
    fix: str
    # The name of doctor's check.
    check: str = "power-settings"

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


class Files(NamedTuple):
    conf: SlurmConf
    gres: SlurmConf
    topology: SlurmConf

    @classmethod
    def around(cls, conf: SlurmConf, planned: Texts | None = None) -> "Files":
        def read(name: str) -> SlurmConf:
            try:
                return conf_file.read_if_there(conf.path.with_name(name), planned)
            except SlurmError as error:
                return SlurmConf(conf.path.with_name(name), (), (str(error).partition(" Set ")[0],))

        return cls(conf, read("gres.conf"), read("topology.conf"))


def hazards(config: Config, files: Files, version: Version) -> Iterator[Hazard]:
    conf = files.conf
    cloud, own = split_nodes(config, conf)
    yield from _includes_not_sent(config, files)
    yield from _gres_for_every_node(files.gres)
    yield from _routing(files)
    yield from idle_vms(config, conf, version)
    yield from own_nodes_powered_down(config, conf, version)
    yield from _cloud_before_site(conf, cloud, own)
    yield from _calls_for_other_nodes(config, conf, own, version)
    yield from _controller_parameters(conf, len(cloud) + len(own))


def split_nodes(config: Config, conf: SlurmConf) -> tuple[dict[str, Line], dict[str, Line]]:
    """Return the nodes of our nodesets, and the site's own."""
    nodesets: list[Nodeset | TpuNodeset] = [*config.nodeset.values(), *unusable_tpus(config)]
    ours = {name for nodeset in nodesets for name in node_names(config, nodeset)}
    defined = site_conf.nodes(conf)
    return (
        {name: line for name, line in defined.items() if name in ours},
        {name: line for name, line in defined.items() if name not in ours},
    )


def idle_vms(config: Config, conf: SlurmConf, version: Version) -> Iterator[Hazard]:
    defined = site_conf.nodes(conf)
    dynamic = {
        name: defined.get(name, {"state": "CLOUD"})
        for nodeset in managed_nodesets(config)
        for name in node_names(config, nodeset)[nodeset.node_count_static :]
    }
    for keeper, nodes in suspension.kept(conf, dynamic, version).items():
        ours = config.partitions.get(keeper.partition or "")
        # These go when their job ends, and a node in no partition gets no job.
        after_each_job = conf.partitions.get(keeper.partition or "", {}).get("powerdownonidle", "")
        if site_conf.is_yes(after_each_job) or keeper is suspension.NO_PARTITION:
            continue
        nodeset = nodeset_of(config, nodes[0])
        by_node_conf = (
            keeper.source is None
            and nodeset
            and "suspendtime" in generated.lowered(nodeset.node_conf)
        )
        yield Hazard(
            not (ours or by_node_conf),
            "SuspendTime",
            f"{_place(keeper.source)}{keeper.subject} keeps Slurm from suspending "
            f"{hostlist.fold(nodes)}, so their idle VMs are never deleted, and cost money.",
            keeper.fix,
        )


def own_nodes_powered_down(config: Config, conf: SlurmConf, version: Version) -> Iterator[Hazard]:
    if config.site_suspend_program:
        return
    fixed = fixed_nodes(split_nodes(config, conf)[1])
    if exposed := suspension.suspended(conf, fixed, version):
        yield Hazard(
            True,
            hostlist.fold(exposed),
            f"Slurm will mark your own {hostlist.fold(exposed)} powered down when idle, and "
            "nothing will bring them back.",
            "Add them to SuspendExcNodes, or set SuspendTime only on cloud partitions.",
            "nodes",
        )
    for name, nodes in site_conf.partition_members(conf, fixed).items():
        if nodes and site_conf.is_yes(conf.partitions[name].get("powerdownonidle", "")):
            yield Hazard(
                True,
                POWER_DOWN_ON_IDLE,
                f"{_place(site_conf.partition_line(conf, name))}Partition {name} has "
                f"PowerDownOnIdle, so Slurm will mark {hostlist.fold(nodes)} powered down after a "
                "job, whatever SuspendExcNodes says.",
                "Set PowerDownOnIdle=NO there (in config.yaml, `power_down_on_idle: false`), or "
                "take your own nodes out of it.",
            )


def fixed_nodes(nodes: Mapping[str, Line]) -> dict[str, Line]:
    return {name: line for name, line in nodes.items() if line.get("state", "").upper() != "CLOUD"}


def autodetect(gres: SlurmConf) -> conf_file.Line | None:
    """Return the line of gres.conf that turns AutoDetect on for every node."""
    general = (line for line in gres.lines if "nodename" not in line.values)
    return next((g for g in general if g.values.get("autodetect", "off").lower() != "off"), None)


def _place(source: conf_file.Setting | None) -> str:
    return f"{where(source)}: " if source and source.line else ""


def _includes_not_sent(config: Config, files: Files) -> Iterator[Hazard]:
    if "enable_configless" not in files.conf.words("SlurmctldParameters"):
        return
    home = files.conf.path.parent
    mounted = [mount.local_mount or mount.remote_mount for mount in config.network_storage]
    for include in (include for file in files for include in file.included):
        written = Path(include.name)
        if "/" not in include.name or any(map(written.is_relative_to, mounted)):
            continue
        beside = os.path.realpath(include.path) == os.path.realpath(home / written.name)
        link = "" if beside else f"Run `ln -s {include.path} {home}/`, and then "
        yield Hazard(
            True,
            "Include",
            f"{where(include)}: Slurm sends VMs only the files that are included with no slash in "
            f"their name. Without {include.name}, a VM's slurmd ends.",
            f"{link}{'write' if link else 'Write'} that line as: Include {written.name}",
        )


def _gres_for_every_node(gres: SlurmConf) -> Iterator[Hazard]:
    for line in gres.lines:
        if "name" in line.values and "nodename" not in line.values:
            device = line.values.get("file") or line.values.get("multiplefiles")
            harm = f"A VM's slurmd ends if it has no {device}" if device else "VMs report it too"
            yield Hazard(
                bool(device),
                "gres.conf",
                f"{where(line)}: this line has no NodeName, so it describes every node. {harm}.",
                "Start it with NodeName= and the nodes that it is meant for.",
                "slurm-conf",
            )


def _routing(files: Files) -> Iterator[Hazard]:
    conf = files.conf
    if conf.plugin("TopologyPlugin") != "tree" or switches.roots(files.topology) < 2:
        return
    for key, option in (("TopologyParam", "routetree"), ("RoutePlugin", "topology")):
        if option in conf.words(key) or conf.plugin(key) == option:
            yield Hazard(
                False,
                key,
                f"{_place(conf.find(key)[-1])}{key} routes messages along the tree of switches, "
                "and no switch joins your nodes to the cloud's.",
                f"Remove it, or join your top switch and `gcp` in {files.topology.path}.",
            )


def _cloud_before_site(
    conf: SlurmConf, cloud: Mapping[str, Line], own: Mapping[str, Line]
) -> Iterator[Hazard]:
    fixed = fixed_nodes(own)
    in_cloud = site_conf.partition_members(conf, cloud)
    for name, nodes in site_conf.partition_members(conf, fixed).items():
        last = max((site_conf.weight(fixed[node]) for node in nodes), default=-1)
        if early := [node for node in in_cloud[name] if site_conf.weight(cloud[node]) <= last]:
            yield Hazard(
                False,
                "Weight",
                f"In partition {name}, Slurm may choose {hostlist.fold(early)} while a node of "
                f"your own is idle: they weigh no more than its Weight={last}.",
                f"Set Weight above {last} in their node_conf, or leave it out there, and run "
                "`slurm-gcp conf`.",
            )


def _calls_for_other_nodes(
    config: Config, conf: SlurmConf, own: Mapping[str, Line], version: Version
) -> Iterator[Hazard]:
    if config.site_resume_program or not own:
        return
    if other_cloud := own.keys() - fixed_nodes(own).keys():
        yield Hazard(
            False,
            "site_resume_program",
            f"{hostlist.fold(other_cloud)} have State=CLOUD and are in no nodeset, so nothing "
            "powers them up.",
            "Set site_resume_program and site_suspend_program to the programs that do.",
        )
    rebooting = [*conf.find("RebootProgram"), *conf.find("NodeFeaturesPlugins")]
    if version < _REBOOTS_WITHOUT_RESUME and (given := [s for s in rebooting if s.value]):
        yield Hazard(
            False,
            "site_resume_program",
            f"{_place(given[0])}with power saving on, Slurm calls ResumeProgram and not "
            "RebootProgram when a job needs a node of yours rebooted. The node goes down.",
            "Set site_resume_program to a program that reboots the nodes that it is given.",
        )


def _controller_parameters(conf: SlurmConf, nodes: int) -> Iterator[Hazard]:
    options = conf.words("SlurmctldParameters")
    numbers = {key: int(v) for key, v in options.items() if v.isdecimal() and len(v) < 10}
    place = "".join(map(_place, conf.find("SlurmctldParameters")[-1:]))
    for option, most in (
        ("power_save_interval", _USUAL_POWER_SAVE_INTERVAL),
        ("power_save_min_interval", 1),
    ):
        if numbers.get(option, 0) > most:
            yield Hazard(
                False,
                option,
                f"{place}with {option}={numbers[option]}, every launch and every failover may wait "
                f"{numbers[option]} s.",
                f"Set {option}=1.",
            )
    if 0 < numbers.get("max_powered_nodes", 0) < nodes:
        yield Hazard(
            False,
            "max_powered_nodes",
            f"{place}max_powered_nodes lets {numbers['max_powered_nodes']:,} of the {nodes:,} "
            "nodes be up, and your own nodes count.",
            "Raise it, or use `limits` in config.yaml, which counts VMs alone.",
        )
