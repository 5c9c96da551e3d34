"""Keeping idle nodes up past SuspendTime, in the one way that every Slurm release has."""

import math
from collections.abc import Collection

from slurm_gcp.config.schema import Config
from slurm_gcp.site import Site
from slurm_gcp.slurm.conf_file import SlurmConf


def suspend_time(config: Config, conf: SlurmConf, nodeset: str) -> float:
    """Return the nodeset's SuspendTime: as in Slurm, the longest of its partitions'."""
    partitions = config.partitions_of(nodeset)
    own = (conf.partitions.get(p.partition_name, {}).get("suspendtime") for p in partitions)
    values = [value for value in own if value] or [conf.get("SuspendTime") or ""]
    return max(int(value) if value.isdecimal() else math.inf for value in values)


def restart_idle_time(site: Site, names: Collection[str]) -> list[str]:
    """IDLE would lift a drain too, so the nodes are read again just before."""
    plain = [
        node.name
        for node in site.slurm.states(names).values()
        if node.up and not (node.busy or node.out_of_service or node.invalid or node.told_to_go)
    ]
    site.slurm.set_state(plain, "IDLE")
    return plain
