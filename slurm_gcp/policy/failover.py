"""The order in which offerings are tried, and what one failure says about the next try. Pure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import CloudError, QuotaExceeded, Stockout, Transient, Unexplained
from slurm_gcp.model.offering import Offering, Shortage


class FailedTry(NamedTuple):
    """An offering did not give `size` VMs."""

    offering: Offering
    size: int
    error: CloudError


def steps(
    offerings: Iterable[Offering],
    size: int,
    shortages: Collection[Shortage],
    silent_zones: Collection[str],
    *,
    regional: bool,
) -> Iterator[Offering]:
    """Yield each offering over all its zones and then zone by zone; the unpromising, last.

    A regional call lets the cloud choose, but it may give up after one zone.
    """
    short = {each.stock for each in shortages if each.size <= size}
    later: list[Offering] = []
    for offering in offerings:
        answering = (zone for zone in offering.zones if zone not in silent_zones)
        fresh = tuple(zone for zone in answering if offering.stock(zone) not in short)
        if regional and len(fresh) > 1:
            yield replace(offering, zones=fresh)
        yield from (replace(offering, zones=(zone,)) for zone in fresh)
        later += (replace(offering, zones=(z,)) for z in offering.zones if z not in fresh)
    yield from later


def beside(step: Offering, instances: Sequence[Instance]) -> Offering | None:
    """Narrow a step to where a job's other VMs are, or return None if it would part them."""
    zones = tuple(zone for zone in step.zones if any(each.zone == zone for each in instances))
    same_type = any(each.machine_type == step.machine_type for each in instances)
    return replace(step, zones=zones) if zones and same_type else None


def narrowed(step: Offering, size: int, misses: Iterable[FailedTry]) -> Offering | FailedTry:
    """Take out the zones that have just failed, or return the miss that rules the step out."""
    for miss in misses:
        if not _applies(miss, step, size):
            continue
        if isinstance(miss.error, QuotaExceeded):
            return miss
        failed = failed_zones(miss)
        left = tuple(zone for zone in step.zones if zone not in failed)
        if not left or (len(step.zones) > 1 and step.zones == miss.offering.zones):
            return miss
        step = replace(step, zones=left)
    return step


def failed_zones(miss: FailedTry) -> tuple[str, ...]:
    """Return the zones that a miss is known to hold for. A regional call may have tried one."""
    zones = miss.offering.zones
    if isinstance(miss.error, Stockout | Transient) and len(zones) > 1:
        return (miss.error.zone,) if miss.error.zone in zones else ()
    return zones


def shortages(miss: FailedTry, until: float) -> list[Shortage]:
    error = miss.error
    if not isinstance(error, Stockout | QuotaExceeded) or isinstance(error, Unexplained):
        return []
    return [
        Shortage(
            miss.offering.stock(zone),
            miss.size,
            "quota" if isinstance(error, QuotaExceeded) else "stockout",
            until,
            str(error),
        )
        for zone in failed_zones(miss)
    ]


def _applies(miss: FailedTry, step: Offering, size: int) -> bool:
    tried = miss.offering
    if isinstance(miss.error, QuotaExceeded):
        return _shares_quota(miss.error, tried, step) and (
            size * (step.vcpus or 1) >= miss.size * (tried.vcpus or 1)
        )
    if isinstance(miss.error, Stockout):
        return size >= miss.size and tried.stock("") == step.stock("")
    return (tried.stock(""), tried.template.link) == (step.stock(""), step.template.link)


def _shares_quota(error: QuotaExceeded, tried: Offering, step: Offering) -> bool:
    """Whether a step surely draws on the quota that ran out. In doubt, it is worth a call."""
    if step.reservation != tried.reservation:
        return False
    if error.metric == "PREEMPTIBLE_CPUS":
        return step.model == "SPOT"
    if error.metric in ("CPUS_ALL_REGIONS", "INSTANCES"):
        return step.model == tried.model
    by_cpus = "CPUS" in error.metric
    same_machines = step.family == tried.family if by_cpus else step.stock("") == tried.stock("")
    return (
        same_machines and step.model == tried.model and (by_cpus or step.template == tried.template)
    )
