"""What a launch tries next, and what a failed try rules out. Pure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import (
    CloudError,
    Forbidden,
    Invalid,
    QuotaExceeded,
    Stockout,
    Throttled,
    Unexplained,
)
from slurm_gcp.model.offering import Offering, Shortage

# Names a try: the fallback entry, the machine type, and the zone or "" for a regional call.
TryKey = tuple[int, str, str]


class FailedTry(NamedTuple):
    """An offering did not give `size` VMs."""

    offering: Offering
    size: int
    error: CloudError
    # The zones that this is known to hold for.
    zones: tuple[str, ...]
    # Whether no other offering is worth a call.
    fatal: bool = False

    @property
    def is_shortage(self) -> bool:
        return isinstance(self.error, Stockout | QuotaExceeded)


class Step(NamedTuple):
    """An offering, narrowed to the zones of one call."""

    offering: Offering
    # False if it failed a short while ago, or its zone does not answer.
    promising: bool = True


class Try(NamedTuple):
    key: TryKey
    offering: Offering
    all_or_nothing: bool
    promising: bool


@dataclass(frozen=True, slots=True)
class Progress:
    """How far the failover of some nodes has come."""

    # How many VMs are still wanted, and whether fewer would be of no use.
    count: int
    all_or_nothing: bool
    # Whether they are one job's, which may take what each zone has.
    may_span_zones: bool
    # The VMs that they must share a zone and a machine type with.
    companions: Sequence[Instance]
    # Whether their placement policy is in use already, so that it depends on the zone.
    policy_has_a_zone: bool
    has_policy: bool
    failed: Sequence[FailedTry]
    tried: Collection[TryKey]
    # The fallback entries that have had no try, in this round or in the unfinished one before it.
    untried_entries: Collection[int]
    tries_left: float


def key_of(offering: Offering) -> TryKey:
    zones = offering.zones
    return offering.entry, offering.machine_type, zones[0] if len(zones) == 1 else ""


def steps(
    offerings: Iterable[Offering],
    size: int,
    shortages: Collection[Shortage],
    silent_zones: Collection[str],
    tried_last_round: Collection[TryKey],
    *,
    regional: bool,
) -> Iterator[Step]:
    """Yield each offering over all its zones and then zone by zone; the unpromising, last.

    A regional call lets the cloud choose, but it may give up after one zone.
    """
    short = {shortage.stock for shortage in shortages if shortage.size <= size}
    later: list[Offering] = []
    for offering in offerings:
        zonal = {zone: replace(offering, zones=(zone,)) for zone in offering.zones}
        fresh = tuple(
            zone
            for zone, there in zonal.items()
            if zone not in silent_zones and offering.stock(zone) not in short
            if key_of(there) not in tried_last_round
        )
        if regional and len(fresh) > 1 and key_of(offering) not in tried_last_round:
            yield Step(replace(offering, zones=fresh))
        yield from (Step(zonal[zone]) for zone in fresh)
        later += (there for zone, there in zonal.items() if zone not in fresh)
    yield from (Step(offering, promising=False) for offering in later)


def next_try(candidates: Iterable[Step], progress: Progress) -> Try | None:
    """Return the first step that could still work, keeping time for one try of every entry."""
    untried, passed_over = progress.untried_entries, None
    for step in candidates:
        if found := _as_try(step, progress):
            if step.offering.entry in untried or progress.tries_left > len(untried):
                return found
            passed_over = passed_over or found
    return passed_over


def failed_try(
    offering: Offering,
    size: int,
    error: CloudError,
    *,
    zones_at_fault: tuple[str, ...] = (),
    region_zones: tuple[str, ...] = (),
    after_shortage: bool = False,
    vms_may_follow: bool = False,
) -> FailedTry:
    """Work out what an error rules out. `zones_at_fault` lack something that the request needs."""
    zones, regional = offering.zones, len(offering.zones) > 1
    if vms_may_follow or isinstance(error, Throttled):
        # Another offering would make the same VMs a second time, or meet the same rate limit.
        return FailedTry(offering, size, error, zones, fatal=True)
    if offering.alternatives and isinstance(error, Stockout | QuotaExceeded):
        # It may be about any of the machine types, so each still gets calls of its own.
        return FailedTry(offering, size, Unexplained(str(error), code=error.code), ())
    if isinstance(error, Invalid):
        # Some machine types are refused only in a regional call, so a zonal one follows.
        if zones_at_fault or (regional and not isinstance(error, Forbidden)):
            return FailedTry(offering, size, error, zones_at_fault)
        if offering.entry:
            return FailedTry(offering, size, error, region_zones or zones)
        # After a shortage elsewhere, the fault may be this zone's alone.
        return FailedTry(offering, size, error, zones, fatal=not after_shortage)
    if regional and not _is_regional_quota(error):
        # The call may have given up after one zone.
        zones = (error.zone,) if error.zone in zones else ()
    return FailedTry(offering, size, error, zones)


def shortages(failed: FailedTry, until: float) -> list[Shortage]:
    error = failed.error
    if not failed.is_shortage or isinstance(error, Unexplained):
        return []
    return [
        Shortage(
            failed.offering.stock(zone),
            failed.size,
            "quota" if isinstance(error, QuotaExceeded) else "stockout",
            until,
            str(error),
        )
        for zone in failed.zones
    ]


def _as_try(step: Step, progress: Progress) -> Try | None:
    key = key_of(step.offering)
    offering = None if key in progress.tried else _beside(step.offering, progress.companions)
    if offering is None:
        return None
    if offering.compact and len(offering.zones) > 1 and progress.policy_has_a_zone:
        return None
    all_or_nothing = progress.all_or_nothing and not _takes_what_each_zone_has(offering, progress)
    size = progress.count if all_or_nothing else 1
    for failed in progress.failed:
        if _applies(failed, offering, size):
            left = tuple(zone for zone in offering.zones if zone not in failed.zones)
            same_call = offering.zones == failed.offering.zones
            if same_call or not left or _is_regional_quota(failed.error):
                return None
            offering = replace(offering, zones=left)
    return Try(key, offering, all_or_nothing, step.promising)


def _beside(offering: Offering, companions: Sequence[Instance]) -> Offering | None:
    """Narrow an offering to where a job's other VMs are, or return None if it would part them."""
    if not companions:
        return offering
    zones = tuple(zone for zone in offering.zones if any(vm.zone == zone for vm in companions))
    same_type = any(vm.machine_type == offering.machine_type for vm in companions)
    return replace(offering, zones=zones) if zones and same_type else None


def _takes_what_each_zone_has(offering: Offering, progress: Progress) -> bool:
    if not progress.may_span_zones or (offering.compact and progress.has_policy):
        return False
    return any(
        isinstance(failed.error, Stockout) and len(failed.offering.zones) > 1
        for failed in progress.failed
    )


def _is_regional_quota(error: CloudError) -> bool:
    return isinstance(error, QuotaExceeded) and error.zone is None


def _applies(failed: FailedTry, offering: Offering, size: int) -> bool:
    tried = failed.offering
    if isinstance(failed.error, QuotaExceeded):
        return _shares_quota(failed.error, tried, offering) and (
            size * (offering.vcpus or 1) >= failed.size * (tried.vcpus or 1)
        )
    if isinstance(failed.error, Stockout):
        return size >= failed.size and tried.stock("") == offering.stock("")
    return (tried.stock(""), tried.template.link) == (offering.stock(""), offering.template.link)


def _shares_quota(error: QuotaExceeded, tried: Offering, other: Offering) -> bool:
    """Whether an offering surely draws on the quota that ran out. In doubt, it is worth a call."""
    if other.reservation != tried.reservation:
        return False
    if error.metric == "PREEMPTIBLE_CPUS":
        return other.model == "SPOT"
    if other.model != tried.model:
        return False
    if error.metric in ("CPUS_ALL_REGIONS", "INSTANCES"):
        return True
    if "CPUS" in error.metric:
        return other.family == tried.family
    return other.stock("") == tried.stock("") and other.template == tried.template
