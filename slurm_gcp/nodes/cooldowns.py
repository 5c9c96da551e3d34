"""Keeping Slurm off nodes for a while, with reservations that end by themselves.

A reservation touches no node's state or reason, so it can undo nothing of an administrator's.
"""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from slurm_gcp.model.cluster import Fence
from slurm_gcp.site import Site
from slurm_gcp.slurm.controller import Slurm

# cooldown: the nodeset has no capacity. detour: a moment, to send one job elsewhere.
# blocked: these nodes' names are taken.
Kind = Literal["cooldown", "detour", "blocked"]
_NAME = re.compile(r"slurm-gcp-(cooldown|detour|blocked)-(.+)")


def every(slurm: Slurm) -> list[Fence]:
    """Return our fences, those too that have ended and that Slurm still keeps."""
    return [
        Fence(parts[1], parts[2], each.nodes, each.end)
        for each in slurm.reservations()
        if (parts := _NAME.fullmatch(each.name))
    ]


def standing(slurm: Slurm) -> list[Fence]:
    now = time.time()
    return [each for each in every(slurm) if each.until > now]


def clear_away(site: Site) -> None:
    """Delete the fences that have ended.

    An end by itself does not wake the backfill scheduler, which alone starts heterogeneous jobs.
    """
    with site.state.locks.exclusive("fences", wait=True):
        for fence in every(site.slurm):
            if fence.until < time.time():
                site.slurm.unreserve(fence.name)


def put_up(site: Site, wanted: Callable[[Sequence[Fence]], Iterable[Fence]]) -> None:
    """Raise the fences that are wanted, given those that stand, and add to any of the same name."""
    with site.state.locks.exclusive("fences", wait=True):
        there = {each.name: each for each in standing(site.slurm)}
        for fence in wanted(list(there.values())):
            old = there.get(fence.name, fence)
            nodes = {*old.nodes, *fence.nodes}
            # Slurm counts whole seconds.
            site.slurm.reserve(fence.name, nodes, end=max(old.until, fence.until + 1))
