"""The nodes that the running controller holds, against the configuration. Pure."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model.cloud import MachineType, Template
from slurm_gcp.model.cluster import Node, NodeResources
from slurm_gcp.model.text import counted
from slurm_gcp.policy import sizing
from slurm_gcp.report.doctor.finding import Check, Finding
from slurm_gcp.slurm import hostlist, site_conf, suspension
from slurm_gcp.slurm.conf_file import SlurmConf
from slurm_gcp.slurm.version import Version

_REGENERATE = "Run `slurm-gcp conf`, and restart slurmctld."


class Held(NamedTuple):
    states: Mapping[str, Node]
    resources: Mapping[str, NodeResources]


def nodes(config: Config, conf: SlurmConf, held: Held, version: Version) -> Iterator[Finding]:
    problems = list(_cloud_nodes(config, conf, held, version))
    total = counted(sum(nodeset.size for nodeset in managed_nodesets(config)), "cloud node")
    yield from problems or [Check("nodes", config.slurm_cluster_name).ok(f"Slurm has its {total}")]


def _cloud_nodes(
    config: Config, conf: SlurmConf, held: Held, version: Version
) -> Iterator[Finding]:
    missing: list[str] = []
    plain: list[str] = []
    static: list[str] = []
    for nodeset in managed_nodesets(config):
        names = node_names(config, nodeset)
        missing += [name for name in names if name not in held.states]
        plain += [n for n in names if n in held.states and "cloud" not in held.states[n].state]
        static += [name for name in names[: nodeset.node_count_static] if name in held.states]
    if missing:
        yield Check("nodes", hostlist.fold(missing)).failed("Slurm lacks these nodes.", _REGENERATE)
    if plain:
        yield Check("nodes", hostlist.fold(plain)).failed("They lack State=CLOUD.", _REGENERATE)
    if static := _unspared(conf, static, version):
        yield Check("nodes", hostlist.fold(static)).warning(
            "These are static, yet Slurm will power them down whenever they are idle.",
            "Add them to SuspendExcNodes.",
        )


def _unspared(conf: SlurmConf, names: list[str], version: Version) -> list[str]:
    """Return those of the nodes that Slurm powers down when they are idle."""
    defined = site_conf.nodes(conf) if names else {}
    lines = {name: defined.get(name, {}) for name in names}
    # "nodes:2" spares any two of them, which is a deliberate choice.
    listed = suspension.listed(conf, lines, version)
    return [name for name in suspension.suspended(conf, lines, version) if name not in listed]


def node_size(
    config: Config, nodeset: Nodeset, machine: MachineType, template: Template, held: Held
) -> Iterator[Finding]:
    check = Check("node-size", nodeset.nodeset_name)
    known = [held.resources[name] for name in node_names(config, nodeset) if name in held.resources]
    if not known:
        return
    real = sizing.node_size(machine, template)
    wanted = sizing.promised_size(nodeset, real)
    fix = _REGENERATE if wanted == real else f"Look at node_conf. {_REGENERATE}"
    cpus, memory, gpus = (
        {node.cpus for node in known},
        {node.memory_mb for node in known},
        {node.gpus for node in known},
    )
    gives = f"a {machine.name} from this template gives"
    for unit, values, most in (
        ("CPUs", cpus, real.cpus),
        ("MB", memory, machine.memory_mb),
        ("GPUs", gpus, real.gpus),
    ):
        if max(values) > most:
            problem = f"Slurm expects {max(values)} {unit}, and {gives} {most}."
            yield check.failed(f"{problem} The nodes will register as invalid.", fix)
            return
    if max(memory) > real.memory_mb:
        problem = f"Slurm expects {max(memory)} MB, and {gives} about {real.memory_mb}"
        yield check.warning(f"{problem} once the kernel has its share.", fix)
    elif min(cpus) < wanted.cpus or min(memory) < wanted.memory_mb or min(gpus) < wanted.gpus:
        has = _size(min(cpus), min(memory), min(gpus))
        could = _size(wanted.cpus, wanted.memory_mb, wanted.gpus)
        yield check.warning(f"Slurm uses only {has}, and could use {could}.", _REGENERATE)
    else:
        yield check.ok(_size(min(cpus), min(memory), min(gpus)))


def _size(cpus: int, memory_mb: int, gpus: int) -> str:
    return f"{counted(cpus, 'CPU')}, {memory_mb} MB" + (f", {counted(gpus, 'GPU')}" if gpus else "")
