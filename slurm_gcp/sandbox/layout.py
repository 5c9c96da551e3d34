"""The nodes and partitions that Slurm is given for a configuration."""

import os
from collections.abc import Mapping
from pathlib import Path

from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Config
from slurm_gcp.policy.sizing import NodeSize
from slurm_gcp.sandbox.slurm_conf import Nodes, Partition, Settings, lookup
from slurm_gcp.slurm import hostlist

RESUME_TIMEOUT = 60
SUSPEND_TIME = 10
_SIZE_KEYS = ("cpus", "sockets", "socketsperboard", "corespersocket", "threadspercore")


def settings(config: Config, sizes: Mapping[str, NodeSize]) -> Settings:
    static = [
        name
        for each in config.nodeset.values()
        for name in node_names(config, each)[: each.node_count_static]
    ]
    return {
        "SlurmctldParameters": "cloud_reg_addrs,enable_configless,power_save_interval=1",
        "ResumeTimeout": RESUME_TIMEOUT,
        "SuspendTime": SUSPEND_TIME,
        "SuspendExcNodes": hostlist.compress(static) or None,
        "GresTypes": "gpu" if any(size.gpus for size in sizes.values()) else None,
    }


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


def partitions(config: Config) -> list[Partition]:
    """Return the partitions, the default one first, with seconds for the site's minutes."""
    made = []
    for name, partition in config.partitions.items():
        members = [config.nodeset[each] for each in partition.partition_nodeset]
        conf = partition.partition_conf
        timings: dict[str, None] = {"SuspendTimeout": None}
        if str(lookup(conf, "SuspendTime")).upper() not in ("INFINITE", "-1"):
            timings["SuspendTime"] = None
        # Waiting for capacity is what flex-start is for.
        if not any(each.dws_flex.enabled for each in members):
            timings["ResumeTimeout"] = None
        exclusive = {"OverSubscribe": "EXCLUSIVE"} if partition.enable_job_exclusive else {}
        names = [node for each in members for node in node_names(config, each)]
        made.append(Partition(name, names, {**exclusive, **conf, **timings}))
    return sorted(made, key=lambda each: str(lookup(each.settings, "Default")).upper() != "YES")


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
