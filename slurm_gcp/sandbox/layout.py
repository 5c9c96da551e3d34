"""The nodes and partitions that Slurm is given for a configuration."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Config
from slurm_gcp.policy.sizing import NodeSize
from slurm_gcp.sandbox.slurm_conf import Nodes, Partition, Settings, lookup
from slurm_gcp.sandbox.timers import Timers
from slurm_gcp.slurm import hostlist

SITE_NODE = "site1"
SITE_PARTITION = "site"
_SIZE_KEYS = ("cpus", "sockets", "socketsperboard", "corespersocket", "threadspercore")


def settings(sizes: Mapping[str, NodeSize]) -> Settings:
    return {"GresTypes": "gpu" if any(size.gpus for size in sizes.values()) else None}


def nodes(config: Config, sizes: Mapping[str, NodeSize]) -> list[Nodes]:
    return [
        Nodes(
            node_names(config, nodeset),
            {
                **_size_settings(sizes[name]),
                **{k: v for k, v in nodeset.node_conf.items() if k.lower() not in _SIZE_KEYS},
            },
        )
        for name, nodeset in config.nodeset.items()
    ]


def partitions(config: Config, timers: Timers) -> list[Partition]:
    """Return the partitions, the default one first, without the timers that are shortened."""
    made = []
    for name, partition in config.partitions.items():
        members = [config.nodeset[nodeset] for nodeset in partition.partition_nodeset]
        conf = partition.partition_conf
        shortened = set(timers.slurm)
        if str(lookup(conf, "SuspendTime")).upper() in ("INFINITE", "-1"):
            shortened.discard("SuspendTime")
        # Waiting for capacity is what flex-start is for.
        if any(nodeset.dws_flex.enabled for nodeset in members):
            shortened.discard("ResumeTimeout")
        hosts = min(nodeset.hosts_per_slice for nodeset in members)
        whole = partition.enable_job_exclusive or partition.partition_nodeset_tpu or hosts > 1
        exclusive = {"OverSubscribe": "EXCLUSIVE"} if whole else {}
        exclusive |= {"MinNodes": str(hosts)} if hosts > 1 else {}
        names = [node for nodeset in members for node in node_names(config, nodeset)]
        made.append(Partition(name, names, {**exclusive, **conf, **dict.fromkeys(shortened)}))
    return sorted(made, key=lambda made: str(lookup(made.settings, "Default")).upper() != "YES")


def with_site_node(
    nodes: list[Nodes], partitions: list[Partition]
) -> tuple[list[Nodes], list[Partition]]:
    """Add a node that is always up: first choice in the default partition, and alone in its own.

    It has the size of that partition's first cloud node, but no GPU.
    """
    default, *others = partitions
    model = next(group for group in nodes if default.nodes[0] in group.names)
    site_node = Nodes(SITE_NODE, {**model.settings, "Gres": None, "Weight": 0}, cloud=False)
    taken = any(partition.name == SITE_PARTITION for partition in partitions)
    return [*nodes, site_node], [
        replace(default, nodes=[SITE_NODE, *default.nodes]),
        *others,
        *([] if taken else [Partition(SITE_PARTITION, SITE_NODE)]),
    ]


def write_gres_conf(folder: Path, config: Config, sizes: Mapping[str, NodeSize]) -> None:
    """Give each GPU a link to /dev/null: any device will do for Slurm to hand it out."""
    for number in range(max(size.gpus for size in sizes.values())):
        (folder / f"gpu{number}").symlink_to(os.devnull)
    lines = []
    for name, size in sizes.items():
        if size.gpus:
            hosts = hostlist.compress(node_names(config, config.nodeset[name]))
            span = f"[0-{size.gpus - 1}]" if size.gpus > 1 else "0"
            lines.append(f"NodeName={hosts} Name=gpu File={folder}/gpu{span}\n")
    if lines:
        (folder / "gres.conf").write_text("".join(lines))


def _size_settings(size: NodeSize) -> Settings:
    layout = (size.sockets, size.cores_per_socket, size.threads_per_core)
    if layout[0] * layout[1] * layout[2] != size.cpus:
        layout = (1, size.cpus, 1)
    return {
        "CPUs": size.cpus,
        **dict(zip(("Sockets", "CoresPerSocket", "ThreadsPerCore"), layout, strict=True)),
        "RealMemory": size.memory_mb,
        "Gres": f"gpu:{size.gpus}" if size.gpus else None,
    }
