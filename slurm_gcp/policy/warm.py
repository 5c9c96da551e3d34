"""Which idle nodes to keep up, and which to power up before any job asks."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from slurm_gcp.config.schema import Warm
from slurm_gcp.model import schedule
from slurm_gcp.model.cluster import Node

# For the next pass of sync to come round, and for Slurm to act on it.
_MARGIN = 90
_LONGEST_GUESS = 1800


class Wanted(NamedTuple):
    """What is asked of one nodeset at one moment."""

    # Idle nodes, beyond those in use.
    spare: int = 0
    # Nodes that are up, in use or not.
    up: int = 0
    # The nodes of the site's reservations.
    named: frozenset[str] = frozenset()


class Choice(NamedTuple):
    # They have no job, and are up or on their way.
    keep: list[str]
    power_up: list[str]
    # How many more are wanted than there are nodes for.
    lacking: int


def spares_at(entries: Iterable[Warm], now: float) -> int:
    """Of the entries that apply, the largest counts."""

    def applies(entry: Warm) -> bool:
        zone = schedule.time_zone(entry.timezone) if entry.timezone else None
        return schedule.covers(entry.days, entry.hours, datetime.fromtimestamp(now, zone))

    return max((entry.spare for entry in entries if applies(entry)), default=0)


def lead_time(boots: Counter[int], resume_timeout: int) -> int:
    """Return how early to power nodes up, given how many boots took each number of seconds.

    >>> lead_time(Counter({70: 98, 280: 2}), 300), lead_time(Counter(), 300)
    (160, 390)
    """
    lengths = sorted(boots)
    so_far = zip(lengths, accumulate(boots[length] for length in lengths), strict=True)
    slow = (length for length, count in so_far if count >= 0.95 * boots.total())
    return next(slow, min(resume_timeout, _LONGEST_GUESS)) + _MARGIN


def choose(
    asked: Wanted,
    nodes: Sequence[Node],
    *,
    static: Collection[str],
    reserved: Collection[str],
    startable: Collection[str],
) -> Choice:
    """`nodes` are in order of number. Any job may not use a `reserved` one, so it is no spare."""
    serving = [
        node
        for node in nodes
        if not (node.out_of_service or node.invalid or node.going_down or node.told_to_go)
        # Sync powers a static node up in any case.
        if not node.off or (node.name in static and node.name in startable)
        if not (node.up and "not_responding" in node.state)
    ]
    idle = sorted((node for node in serving if not node.busy), key=lambda node: not node.up)
    off = [node.name for node in nodes if node.name in startable and node.name not in static]
    keep = [node.name for node in idle if node.name in asked.named]
    power_up = [name for name in off if name in asked.named]
    lacking = len(asked.named.difference(power_up, (node.name for node in serving)))

    aside = asked.named.union(reserved)
    in_use = sum(node.busy and node.name not in aside for node in serving)
    wanted = max(asked.spare, asked.up - in_use)
    spares = [node.name for node in idle if node.name not in aside][:wanted]
    new = [name for name in off if name not in aside][: wanted - len(spares)]
    return Choice(keep + spares, power_up + new, lacking + wanted - len(spares) - len(new))
