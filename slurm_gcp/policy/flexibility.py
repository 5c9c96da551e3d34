"""Which fallback machine types one regional call can offer the cloud together. Pure.

Such a call has one set of properties, so its offerings may differ in nothing but the machine type.
"""

from collections.abc import Iterable
from itertools import dropwhile, islice, takewhile

from msgspec.structs import replace

from slurm_gcp.model.offering import Offering

_MOST_MACHINE_TYPES = 10


def widened(first: Offering, in_order: Iterable[Offering]) -> Offering:
    """Add the offerings right after `first` that can share its call. None jumps the queue."""
    if len(first.zones) < 2 or not _can_share(first):
        return first
    name = first.entry, first.machine_type
    later = islice(
        dropwhile(lambda other: (other.entry, other.machine_type) != name, in_order), 1, None
    )
    seen = {first.machine_type}

    def fits(other: Offering) -> bool:
        repeated = other.machine_type in seen
        seen.add(other.machine_type)
        return (
            not repeated
            and _can_share(other)
            and _needs(other) == _needs(first)
            and set(first.zones) <= set(other.zones)
        )

    return replace(first, alternatives=(*islice(takewhile(fits, later), _MOST_MACHINE_TYPES - 1),))


def _can_share(offering: Offering) -> bool:
    """The nodeset's own machine type goes alone, so that a healthy launch gets nothing else."""
    plain = not (offering.reservation or offering.compact or offering.gpus)
    # These would need properties of their own for each machine type.
    own = offering.configured.properties
    tied = own.get("minCpuPlatform") or own.get("guestAccelerators") or own.get("resourcePolicies")
    sold_at_once = offering.model in ("STANDARD", "SPOT")
    return bool(offering.entry and offering.machine and plain and sold_at_once and not tied)


def _needs(offering: Offering) -> tuple[object, ...]:
    # E2 has its own rule for maintenance.
    return offering.template.link, offering.model, offering.unreserved, offering.family == "e2"
