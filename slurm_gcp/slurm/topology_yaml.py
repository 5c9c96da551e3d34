"""topology.yaml. From Slurm 25.05 it overrules TopologyPlugin and topology.conf."""

import os
import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from pathlib import Path
from typing import Any

import msgspec

from slurm_gcp.model.errors import UsageError
from slurm_gcp.model.text import one_line
from slurm_gcp.slurm import generated, hostlist, switches
from slurm_gcp.slurm.version import Version

SINCE: Version = (25, 5)
# The names of our topologies start with this.
OURS = "gcp-"
TREE = f"{OURS}tree"
# How the place of a node that sync has moved starts.
OUR_PLACE = f"{TREE}:{switches.ROOT}:"
FORGET_PLACES = "scontrol update NodeName=ALL Topology="
BLOCKS = f"{OURS}blocks-"
_GOOGLES_FILE = "cloud_topology.yaml"
_GOOGLES_MARK = "file is managed by a script"


class Author(Enum):
    US = auto()
    GOOGLE = auto()
    SITE = auto()


class Switch(msgspec.Struct, omit_defaults=True):
    switch: Any = None
    children: Any = None
    nodes: Any = None


class Tree(msgspec.Struct):
    switches: list[Switch] = []


class Block(msgspec.Struct, omit_defaults=True):
    block: Any = None
    nodes: Any = None


class Blocks(msgspec.Struct, omit_defaults=True):
    block_sizes: Any = None
    blocks: list[Block] = []


class Topology(msgspec.Struct, omit_defaults=True):
    # Slurm wants this key first.
    topology: Any
    cluster_default: bool = False
    flat: Any = None
    block: Blocks | None = None
    tree: Tree | None = None

    def takes(self, nodes: Collection[str]) -> bool:
        """Whether jobs can run on the nodes. Those that are in no block still take jobs."""
        return set(nodes) <= self.places().keys() if self.tree else bool(self.flat or self.block)

    def places(self) -> dict[str, switches.Route]:
        """Return each node's block, or its switches from the root down."""
        if self.tree:
            return switches.routes(
                {
                    "switchname": str(switch.switch),
                    "switches": str(switch.children or ""),
                    "nodes": str(switch.nodes or ""),
                }
                for switch in self.tree.switches
            )
        return {
            node: (str(block.block),)
            for block in (self.block.blocks if self.block else ())
            for node in hostlist.expand(str(block.nodes or ""))
        }


def beside(slurm_conf: Path) -> Path:
    return slurm_conf.with_name(generated.TOPOLOGY_YAML)


def in_force(slurm_conf: Path, version: Version) -> Path | None:
    path = beside(slurm_conf)
    return path if version >= SINCE and os.access(path, os.F_OK) else None


def author(slurm_conf: Path) -> Author | None:
    """Say who wrote the file, if there is one."""
    path = beside(slurm_conf)
    if Path(os.path.realpath(path)).name == _GOOGLES_FILE:
        return Author.GOOGLE
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            start = file.read(500)
    except OSError:
        return Author.SITE if os.path.lexists(path) else None
    if start.startswith(generated.MARK):
        return Author.US
    return Author.GOOGLE if _GOOGLES_MARK in start.lower() else Author.SITE


def block_size(partition: generated.Line) -> int:
    """Return the nodes in a block, if the partition has blocks of ours.

    >>> block_size({"topology": "gcp-blocks-18"}), block_size({"topology": "18"})
    (18, 0)
    """
    found = re.fullmatch(BLOCKS + r"([0-9]{1,8})", partition.get("topology", ""))
    return int(found[1]) if found else 0


def read(path: Path) -> list[Topology]:
    try:
        return msgspec.yaml.decode(path.read_bytes(), type=list[Topology], strict=False)
    except (msgspec.DecodeError, OSError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read: {one_line(str(error), 200)}.") from None


def has_our_root(path: Path) -> bool:
    try:
        trees = [one.tree for one in read(path) if one.topology == TREE and one.tree]
    except UsageError:
        return False
    return any(switch.switch == switches.ROOT for tree in trees for switch in tree.switches)


def text(topologies: Iterable[Topology]) -> str:
    return msgspec.yaml.encode(list(topologies)).decode()


def for_partition(
    path: Path,
    defined: Collection[Topology],
    partition: str,
    nodes: Collection[str],
    inherited: str | None,
) -> str | None:
    """Name a topology in which the nodes can run jobs, or None if the default one will do.

    `inherited` is the one that a PartitionName=DEFAULT line names.
    """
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
