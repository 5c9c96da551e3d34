"""Choosing blocks for a job, where a limit lets it have only a few nodes. Pure."""

import math
from collections import Counter
from collections.abc import Collection

from slurm_gcp.config.names import node_number


def choose(
    size: int, count: int, *, idle: Collection[str], busy: Collection[str], off: Collection[str]
) -> set[str]:
    """Return the nodes of the fewest blocks that hold `count`, or none if no such blocks do.

    Blocks that need no job to end come first, and then those with most VMs.

    >>> sorted(choose(2, 2, idle=["n-0"], busy=["n-1"], off=["n-2", "n-3", "n-4"]))
    ['n-2', 'n-3']
    """

    def block_of(node: str) -> int:
        return node_number(node) // size

    with_vm, at_once = (Counter(map(block_of, [*idle, *more])) for more in (busy, off))
    every = Counter(map(block_of, [*idle, *busy, *off]))
    enough = min(size, count)
    ranked = sorted(
        every, key=lambda b: (min(every[b], enough), at_once[b] >= enough, with_vm[b], b)
    )
    best = ranked[-math.ceil(count / size) :]
    nodes = {node for node in (*idle, *busy, *off) if block_of(node) in best}
    return nodes if len(nodes) >= count else set()
