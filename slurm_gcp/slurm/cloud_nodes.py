"""The node, nodeset, partition and GRES lines of the generated files.

We write no DEFAULT line, so nothing of ours reaches the site's lines after the Include.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slurm_gcp.config.schema import Config, Nodeset, Partition, TpuNodeset
from slurm_gcp.model.errors import ConfigError
from slurm_gcp.slurm.generated import Line, lowered, overlaid
from slurm_gcp.slurm.job_defaults import job_defaults
from slurm_gcp.slurm.version import Version

# What undoes a NodeName=DEFAULT line, which describes the site's hardware and not a VM.
_PLAIN_NODE = {
    # Slurm 22.05 logs an error for each node whose list is empty.
    "Features": "gcp",
    "Gres": "",
    "Weight": "1",
    "TmpDisk": "0",
    "MemSpecLimit": "0",
    "CoreSpecCount": "0",
    "CpuSpecList": "",
    "CpuBind": "none",
    "RestrictedCoresPerGPU": "0",
    "Reason": "",
    "Parameters": "",
}
_SOCKETS = frozenset({"sockets", "socketsperboard"})
_SYNONYMS = {"feature": "features", "procs": "cpus"}
# What a PartitionName=DEFAULT line says of these, our own lines settle.
PARTITION_KEYS_WE_SET = frozenset(
    {"nodes", "state", "default", "defmempercpu", "defmempernode"}
    | {"suspendtime", "suspendtimeout", "resumetimeout"}
)
_WHOLE_NODES = frozenset({"oversubscribe", "exclusive"})
_GPUS = re.compile(r"gpu(?::(?!\d+$)([^:]+))?(?::(\d+))?")
_TPUS = re.compile(r"tpu:([a-z]\w*):(\d+)")
_SUSPEND_TIME, SUSPEND_TIMEOUT, RESUME_TIMEOUT = 300, 300, 300
_TPU_RESUME_TIMEOUT = 600
_LONGEST_TIMEOUT = 65533


class Hardware(NamedTuple):
    sockets: int
    cores_per_socket: int
    threads_per_core: int
    memory_mb: int
    gpus: int
    # The seconds of a Spot VM's preemptionNoticeDuration.
    preemption_notice: int = 0
    # Its TPU chips, as Slurm's Gres.
    tpus: str = ""


def hosts(config: Config, nodeset: Nodeset | TpuNodeset, count: int) -> str:
    """Return the hostlist of a nodeset's first nodes."""
    numbers = "0" if count == 1 else f"[0-{count - 1}]"
    return f"{config.slurm_cluster_name}-{nodeset.nodeset_name}-{numbers}"


def node_line(
    config: Config,
    nodeset: Nodeset | TpuNodeset,
    hardware: Hardware | None,
    site_defaults: Line,
    weight: int | None,
) -> Line:
    """`site_defaults` is what the site's NodeName=DEFAULT lines set."""
    own = _canonical(nodeset.node_conf)
    if "nodename" in own:
        raise ConfigError(
            f"nodeset {nodeset.nodeset_name}: node_conf cannot set NodeName. Remove it."
        )
    line = {"NodeName": hosts(config, nodeset, nodeset.size), "State": "CLOUD"}
    line |= _sizes(nodeset.nodeset_name, hardware or Hardware(1, 1, 1, 1, 0), own)
    # Slurm complains of a node that has sockets in both spellings, even by inheritance.
    if (_SOCKETS & site_defaults.keys() or _SOCKETS & own.keys()) == {"sockets"}:
        line["Sockets"] = str(int(line.pop("SocketsPerBoard")) * int(line["Boards"]))
    if weight:
        line["Weight"] = str(weight)
    # No value undoes this one, and it would outrank the partitions'.
    if "suspendtime" in site_defaults:
        line["SuspendTime"] = _suspend_time(config.partitions_of(nodeset.nodeset_name))
    inherited = _canonical(site_defaults).keys() - lowered(line).keys()
    line |= {key: value for key, value in _PLAIN_NODE.items() if key.lower() in inherited}
    rest = {key: value for key, value in nodeset.node_conf.items() if key.lower() not in _SOCKETS}
    return overlaid({k: v for k, v in line.items() if k.lower() not in _canonical(rest)}, rest)


def _suspend_time(partitions: Iterable[Partition]) -> str:
    """Return the longest SuspendTime of these partitions."""
    times = [lowered(p.partition_conf).get("suspendtime", str(_SUSPEND_TIME)) for p in partitions]
    return max(times or [str(_SUSPEND_TIME)], key=lambda t: float(t) if t.isdecimal() else math.inf)


def _sizes(nodeset: str, hardware: Hardware, own: Line) -> Line:
    """Return sizes that agree with one another, and with those of them that node_conf gives."""

    def given(key: str) -> int:
        value = own.get(key.lower())
        if value is not None and not (value.isdecimal() and len(value) < 19 and int(value)):
            raise ConfigError(
                f"nodeset {nodeset}: node_conf has {key}={value}. Write a whole number above 0."
            )
        return int(value or 0)

    boards = given("Boards") or 1
    sockets = given("SocketsPerBoard") * boards or given("Sockets") or hardware.sockets
    threads = given("ThreadsPerCore") or hardware.threads_per_core
    all_cores = hardware.sockets * hardware.cores_per_socket
    cpus = given("CPUs")
    # Slurm takes CPUs for a count of threads or of cores, and replaces any other number.
    if cpus and cpus not in (all_cores, all_cores * threads) and not given("CoresPerSocket"):
        if cpus % (sockets * threads):
            sockets = sockets if given("Sockets") or given("SocketsPerBoard") else boards
            threads = given("ThreadsPerCore") or 1
        all_cores = cpus // threads
    cores = given("CoresPerSocket") or max(all_cores // sockets, 1)
    sizes = {
        "CPUs": sockets * cores * threads,
        "Boards": boards,
        "SocketsPerBoard": max(sockets // boards, 1),
        "CoresPerSocket": cores,
        "ThreadsPerCore": threads,
        "RealMemory": given("RealMemory") or hardware.memory_mb,
    }
    accelerators = f"gpu:{hardware.gpus}" if hardware.gpus else hardware.tpus
    gres = {"Gres": accelerators} if accelerators else {}
    return {key: str(value) for key, value in sizes.items()} | gres


def _canonical(line: Line) -> Line:
    return {_SYNONYMS.get(key, key): value for key, value in lowered(line).items()}


def nodeset_lines(config: Config, nodes: Mapping[str, Line]) -> list[list[Line]]:
    """Return the lines of each nodeset. `nodes` has the node line of each one that has nodes."""
    fixed = [[line, {"NodeSet": name, "Nodes": line["NodeName"]}] for name, line in nodes.items()]
    dynamic = config.nodeset_dyn.items()
    return fixed + [
        [{"NodeSet": name, "Feature": nodeset.nodeset_feature}] for name, nodeset in dynamic
    ]


def gres_names(node: Line) -> list[str]:
    return [gres.partition(":")[0] for gres in lowered(node).get("gres", "").split(",") if gres]


def gres_lines(node: Line, *, site_detects: bool) -> Iterator[Line]:
    """Yield the lines of gres.conf for the accelerators that a node line declares."""
    # Slurm does not support AutoDetect for cloud nodes, and 22.05's slurmctld ends over it.
    if site_detects:
        yield {"NodeName": node["NodeName"], "AutoDetect": "off"}
    for tpus in filter(None, map(_TPUS.fullmatch, lowered(node).get("gres", "").split(","))):
        # Their device files differ by generation and driver, and a missing one would stop slurmd.
        counted = {"Type": tpus[1], "Count": tpus[2], "Flags": "CountOnly"}
        yield {"NodeName": node["NodeName"], "Name": "tpu"} | counted
    first = 0
    for gpus in filter(None, map(_GPUS.fullmatch, lowered(node).get("gres", "").split(","))):
        if count := int(gpus[2] or 1):
            numbers = first if count == 1 else f"[{first}-{first + count - 1}]"
            line = {"NodeName": node["NodeName"], "Name": "gpu"}
            yield line | ({"Type": gpus[1]} if gpus[1] else {}) | {"File": f"/dev/nvidia{numbers}"}
            first += count


def partition_line(
    config: Config,
    partition: Partition,
    nodes: Mapping[str, Line],
    site_defaults: Line,
    *,
    site_nodes: Iterable[Line],
    may_be_default: bool,
    version: Version,
) -> Line:
    """`site_defaults` is what the site sets for every partition.

    `site_nodes` has the lines of those of the site's nodes that are in this partition.
    """
    name, own = partition.partition_name, lowered(partition.partition_conf)
    if "partitionname" in own or name.upper() == "DEFAULT":
        raise ConfigError(
            f"partitions.{name}: a partition is named by its key alone, and DEFAULT would change "
            "the site's own partitions. Name it otherwise."
        )
    members = [*partition.partition_nodeset, *partition.partition_nodeset_tpu]
    members = [member for member in dict.fromkeys(members) if member in nodes]
    parameters = config.cloud_parameters
    queues = any(config.nodeset[member].dws_flex.enabled for member in partition.partition_nodeset)
    hosts = {config.nodeset[member].hosts_per_slice for member in partition.partition_nodeset}
    has_tpus = partition.partition_nodeset_tpu or max(hosts, default=1) > 1
    usual_timeout = _TPU_RESUME_TIMEOUT if has_tpus else RESUME_TIMEOUT
    line = {
        "PartitionName": name,
        "Nodes": ",".join([*partition.site_nodes, *members, *partition.partition_nodeset_dyn]),
        "State": "UP",
        "SuspendTime": str(_SUSPEND_TIME),
        "SuspendTimeout": str(parameters.suspend_timeout or SUSPEND_TIMEOUT),
        "ResumeTimeout": str(
            _LONGEST_TIMEOUT if queues else parameters.resume_timeout or usual_timeout
        ),
    }
    if members:
        lines = [*site_nodes, *(nodes[member] for member in members)]
        line |= job_defaults(list(map(_canonical, lines)), site_defaults, own)
    if min(hosts, default=1) > 1 and not (partition.site_nodes or partition.partition_nodeset_dyn):
        line["MinNodes"] = str(min(hosts))
    if partition.enable_job_exclusive or has_tpus:
        line |= {"Exclusive": "NODE"} if version >= (26, 5) else {"OverSubscribe": "EXCLUSIVE"}
    if partition.power_down_on_idle is not None:
        line["PowerDownOnIdle"] = "YES" if partition.power_down_on_idle else "NO"
    elif partition.enable_job_exclusive and not partition.partition_nodeset_dyn:
        line["PowerDownOnIdle"] = "YES"
    omitted = {key.lower() for key in partition.partition_conf_omit} - {"partitionname"}
    # Either spelling of whole-node jobs, in partition_conf, replaces ours.
    if not _WHOLE_NODES.isdisjoint(omitted | own.keys()):
        omitted |= _WHOLE_NODES
    line = {key: value for key, value in line.items() if key.lower() not in omitted}
    not_default = {"Default": "NO"} if "default" in site_defaults.keys() | own.keys() else {}
    line = overlaid(
        line, not_default, partition.partition_conf, {} if may_be_default else not_default
    )
    unknown = "powerdownonidle" if version < (23, 2) else None
    return {key: value for key, value in line.items() if key.lower() != unknown}
