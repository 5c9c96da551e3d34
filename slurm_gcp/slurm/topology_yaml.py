"""A site's topology.yaml. From Slurm 25.05 it overrules TopologyPlugin and topology.conf."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec

from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import one_line
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.version import Version


class _Switch(msgspec.Struct):
    nodes: Any = None


class _Tree(msgspec.Struct):
    switches: list[_Switch] = []


class _Topology(msgspec.Struct):
    topology: Any
    cluster_default: bool = False
    flat: Any = None
    block: Any = None
    tree: _Tree | None = None

    def takes(self, nodes: Collection[str]) -> bool:
        """Whether jobs can run on the nodes. Those that are in no block still take jobs."""
        if not self.tree:
            return bool(self.flat or self.block)
        listed = (str(switch.nodes or "") for switch in self.tree.switches)
        return set(nodes) <= {node for names in listed for node in hostlist.expand(names)}


def in_force(slurm_conf: Path, version: Version) -> Path | None:
    path = slurm_conf.with_name("topology.yaml")
    return path if version >= (25, 5) and os.access(path, os.F_OK) else None


def for_partition(
    path: Path, partition: str, nodes: Collection[str], inherited: str | None
) -> str | None:
    """Name a topology in which the nodes can run jobs, or None if the default one will do.

    `inherited` is the one that a PartitionName=DEFAULT line names.
    """
    try:
        defined = msgspec.yaml.decode(path.read_bytes(), type=list[_Topology], strict=False)
    except (msgspec.DecodeError, OSError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {one_line(str(error), 200)}.") from None
    defaults = (t for t in defined if (t.topology == inherited if inherited else t.cluster_default))
    default = next(defaults, None)
    if default is None or default.takes(nodes):
        return None
    if flat := next((topology for topology in defined if topology.flat), None):
        return str(flat.topology)
    raise UsageError(
        f"{path}: the default topology, {default.topology}, lacks the cloud nodes, so Slurm would "
        f"reject every job of partition {partition}. Add this line at its end, and run `slurm-gcp "
        "conf` again: - {topology: cloud, flat: true}"
    )
