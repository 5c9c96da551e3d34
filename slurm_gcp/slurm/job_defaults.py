"""What a cloud partition's jobs get when they do not ask. The site's defaults suit its hardware."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from slurm_gcp.slurm.generated import Line

# The global settings that bear on these, by lower-case key.
GLOBAL_KEYS = ("maxmempercpu", "maxmempernode", "defcpupergpu", "defmempergpu")
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,]*[^:,\d][^:,]*)?(?::(\d{1,9}))?(?=,|$)")


class _Size(NamedTuple):
    cpus: int
    memory_mb: int
    gpus: int


def job_defaults(nodes: Sequence[Line], inherited: Line, own: Line) -> Line:
    """Return defaults with which a job fits any of the nodes. All keys given are in lower case.

    `inherited` has what the site sets for every partition, and `own` the partition_conf.
    """
    sizes, in_force = list(map(_size, nodes)), inherited | own
    defaults = {} if own.keys() & {"defmempercpu", "defmempernode"} else _memory(sizes, in_force)
    if with_gpus := [size for size in sizes if size.gpus]:
        for key, most in (
            ("DefCpuPerGPU", min(size.cpus // size.gpus for size in with_gpus)),
            ("DefMemPerGPU", min(size.memory_mb // size.gpus for size in with_gpus)),
        ):
            if _number(inherited, key.lower(), 0) > most > 0:
                defaults[key] = most
    return {key: str(value) for key, value in defaults.items()}


def _memory(sizes: Sequence[_Size], in_force: Line) -> dict[str, int]:
    # Above a maximum, Slurm gives a job more CPUs than it asked for, or never starts it.
    per_node = _number(in_force, "maxmempernode", 0)
    usable = [min(size.memory_mb, per_node or size.memory_mb) for size in sizes]
    # Slurm prefers an inherited DefMemPerNode to a line's own DefMemPerCPU.
    if in_force.get("defmempernode", "").isdecimal():
        return {"DefMemPerNode": min(_number(in_force, "defmempernode", 0), *usable)}
    share = min(memory // size.cpus for memory, size in zip(usable, sizes, strict=True))
    share = min(share, _number(in_force, "maxmempercpu", 0) or share)
    return {"DefMemPerCPU": share} if share > 0 else {}


def _size(node: Line) -> _Size:
    sockets = _number(node, "boards", 1) * _number(node, "socketsperboard", 1)
    per_socket = _number(node, "corespersocket", 1) * _number(node, "threadspercore", 1)
    return _Size(
        _number(node, "cpus", _number(node, "sockets", sockets) * per_socket) or 1,
        _number(node, "realmemory", 1) - _number(node, "memspeclimit", 0),
        sum(int(count or 1) for count in _GPUS.findall(node.get("gres", ""))),
    )


def _number(line: Line, key: str, default: int) -> int:
    value = line.get(key, "")
    return int(value) if value.isdecimal() and len(value) < 19 else default
