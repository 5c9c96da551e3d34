"""The size of the Slurm node that a machine type gives."""

import re
from dataclasses import dataclass, replace

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import MachineType, Template
from slurm_gcp.model.cluster import ExpectedSize
from slurm_gcp.model.tpu import chips_of

_ONE_THREAD_FAMILIES = frozenset({"t2a", "t2d", "h3", "h4d", "c4a", "n4a", "a4x"})
# By family: above this many vCPUs, this many sockets. The last match counts.
_SOCKETS = {
    "a3": ((0, 2),),
    "h3": ((0, 2),),
    "h4d": ((0, 2),),
    "c2": ((30, 2),),
    "c2d": ((56, 2),),
    "c3": ((44, 2), (88, 4)),
    "c3d": ((180, 2),),
    "c4": ((48, 2), (96, 4)),
    "c4d": ((192, 2),),
    "n1": ((64, 2),),
    "n2": ((31, 2),),
    "n2d": ((64, 2),),
}


@dataclass(frozen=True, slots=True)
class NodeSize:
    cpus: int
    sockets: int
    threads_per_core: int
    memory_mb: int
    gpus: int
    gpu_model: str
    architecture: str

    @property
    def cores_per_socket(self) -> int:
        return self.cpus // self.threads_per_core // self.sockets


def node_size(machine: MachineType, template: Template) -> NodeSize:
    """Return what slurmd will find on a VM of this type made from this template."""
    features = template.properties.get("advancedMachineFeatures") or {}
    native_threads = 1 if machine.family in _ONE_THREAD_FAMILIES or machine.vcpus == 1 else 2
    # A TPU host is never sent the template's threadsPerCore.
    asked = None if chips_of(machine.name) else features.get("threadsPerCore")
    threads = min(native_threads, int(asked or native_threads))
    cores = int(features.get("visibleCoreCount") or machine.vcpus // native_threads)
    sockets = _sockets(machine)
    built_in = machine.gpu_model, machine.gpus
    gpu_model, gpus = built_in if machine.gpus else template.gpus_on(machine.name)
    return NodeSize(
        cpus=cores * threads,
        sockets=sockets if cores % sockets == 0 else 1,
        threads_per_core=threads,
        # The kernel keeps about this much for itself.
        memory_mb=machine.memory_mb - 400 - 30 * (machine.memory_mb // 1024),
        gpus=gpus,
        gpu_model=gpu_model,
        architecture=machine.architecture,
    )


def _sockets(machine: MachineType) -> int:
    steps = ((23, 2),) if machine.name.startswith("n2d-highmem") else _SOCKETS.get(machine.family)
    return max((count for above, count in steps or () if machine.vcpus > above), default=1)


def promised_size(nodeset: Nodeset, configured: NodeSize) -> NodeSize:
    """Return what Slurm was told: the configured machine's size, under `node_conf`."""

    def number(key: str, default: int) -> int:
        written = nodeset.node_setting(key)
        return int(written) if re.fullmatch(r"[0-9]{1,18}", written) else default

    sockets = number("sockets", number("socketsperboard", configured.sockets))
    threads = number("threadspercore", configured.threads_per_core)
    cores = number("corespersocket", 0)
    return replace(
        configured,
        cpus=number("cpus", sockets * cores * threads or configured.cpus),
        sockets=sockets,
        threads_per_core=threads,
        memory_mb=number("realmemory", configured.memory_mb),
    )


def shortfall(offered: NodeSize, promised: NodeSize) -> str | None:
    """Say why a VM of the offered size cannot stand in for the node, if it cannot."""
    if offered.architecture != promised.architecture:
        return f"it is {offered.architecture}, and the node is {promised.architecture}"
    for unit, has, needs in (
        ("CPUs", offered.cpus, promised.cpus),
        ("MB of memory", offered.memory_mb, promised.memory_mb),
        ("GPUs", offered.gpus, promised.gpus),
    ):
        if has < needs:
            return f"it gives {has} {unit}, and the node needs {needs}"
    return None


def too_small_for(
    expected: ExpectedSize, nodeset: Nodeset, machine: MachineType, template: Template
) -> str | None:
    """Say why Slurm would find the template's VM too small, if it would.

    A size that `node_conf` itself asks for is the site's own choice, as under config_overrides.
    """
    real = node_size(machine, template)
    promised = promised_size(nodeset, real)
    for unit, needs, has, asked_for in (
        ("CPUs", expected.cpus, real.cpus, promised.cpus),
        ("MB of memory", expected.memory_mb, machine.memory_mb, promised.memory_mb),
        ("GPUs", expected.gpus, real.gpus, expected.gpus * bool(nodeset.node_setting("gres"))),
    ):
        if needs > max(has, asked_for):
            return f"Slurm expects {needs} {unit}, and the template's {machine.name} has {has}"
    return None
