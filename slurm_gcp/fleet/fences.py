"""Keeping Slurm off nodes for a while, with reservations that end by themselves.

A reservation touches no node's state or reason, so it can undo nothing of an administrator's.
"""

import re
import time
from collections.abc import Collection
from typing import Literal, NamedTuple

from slurm_gcp.fleet.site import Site

# cooldown: the nodeset has no capacity. detour: a moment, to send one job elsewhere.
# blocked: these nodes' names are taken.
Kind = Literal["cooldown", "detour", "blocked"]
_NAME = re.compile(r"slurm-gcp-(cooldown|detour|blocked)-(.+)")


class Fence(NamedTuple):
    kind: str
    nodeset: str
    nodes: Collection[str]
    until: float

    @property
    def name(self) -> str:
        return f"slurm-gcp-{self.kind}-{self.nodeset}"


def standing(site: Site) -> list[Fence]:
    now = time.time()
    return [
        Fence(parts[1], parts[2], each.nodes, each.end)
        for each in site.slurm.reservations()
        if (parts := _NAME.fullmatch(each.name)) and each.end > now
    ]


def put_up(site: Site, fences: Collection[Fence]) -> None:
    """Raise fences, adding to any of the same name that another resume has raised."""
    if not fences:
        return
    with site.state.locks.exclusive("fences", wait=True):
        there = {each.name: each for each in standing(site)}
        for fence in fences:
            old = there.get(fence.name, fence)
            nodes = {*old.nodes, *fence.nodes}
            # Slurm counts whole seconds.
            site.slurm.reserve(fence.name, nodes, end=max(old.until, fence.until + 1))
