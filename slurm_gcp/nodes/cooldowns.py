"""Keeping Slurm off nodes for a while, with reservations that end by themselves.

A reservation touches no node's state or reason, so it can undo nothing of an administrator's.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from slurm_gcp import clock
from slurm_gcp.model.cluster import Cooldown, SlurmReservation
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.site import Site
from slurm_gcp.slurm.controller import Slurm

# cooldown: the nodeset has no capacity. detour: a moment, to send one job elsewhere.
# blocked: these nodes' names are taken. trial: the node is for a stopped nodeset's trial VM.
Kind = Literal["cooldown", "detour", "blocked", "trial"]
_NAME = re.compile(r"slurm-gcp-(cooldown|detour|blocked|trial)-(.+)")
_LOCK = "cooldowns"


def among(reservations: Iterable[SlurmReservation]) -> list[Cooldown]:
    """Return our cooldowns, those too that have ended and that Slurm still keeps."""
    return [
        Cooldown(parts[1], parts[2], reservation.nodes, reservation.end)
        for reservation in reservations
        if (parts := _NAME.fullmatch(reservation.name))
    ]


def active(slurm: Slurm) -> list[Cooldown]:
    now = clock.now()
    return [cooldown for cooldown in among(slurm.reservations()) if cooldown.until > now]


def delete_expired(site: Site) -> None:
    """Delete the cooldowns that have ended.

    An end by itself does not wake the backfill scheduler, which alone starts heterogeneous jobs.
    """
    with site.state.locks.exclusive(_LOCK, wait=True):
        for cooldown in among(site.slurm.reservations()):
            if cooldown.until < clock.now():
                site.slurm.unreserve(cooldown.name)


def create(site: Site, wanted: Callable[[Sequence[Cooldown]], Iterable[Cooldown]]) -> None:
    """Create the cooldowns that are wanted, given the active ones. One that exists is extended."""
    with site.state.locks.exclusive(_LOCK, wait=True):
        there = {cooldown.name: cooldown for cooldown in active(site.slurm)}
        for cooldown in wanted(list(there.values())):
            old = there.get(cooldown.name, cooldown)
            nodes = {*old.nodes, *cooldown.nodes}
            # Slurm counts whole seconds.
            site.slurm.reserve(cooldown.name, nodes, end=max(old.until, cooldown.until + 1))


@contextmanager
def temporarily(site: Site, wanted: Sequence[Cooldown]) -> Iterator[None]:
    """Keep jobs off nodes for the length of a block. If we are killed, that ends by itself."""
    with site.best_effort("keep jobs off the nodes"):
        create(site, lambda _: wanted)
    try:
        yield
    finally:
        with suppress(SlurmError):
            for cooldown in wanted:
                site.slurm.unreserve(cooldown.name)
