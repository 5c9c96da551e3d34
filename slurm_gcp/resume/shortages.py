"""What one launch finds out about capacity, and leaves for later ones."""

from collections.abc import Collection, Sequence

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import CloudError, Forbidden, Invalid, NotFound
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import failover
from slurm_gcp.policy.failover import FailedTry, TryKey
from slurm_gcp.site import Site


def remember(site: Site, nodeset: Nodeset, failed: FailedTry) -> None:
    site.state.shortages.add(failover.shortages(failed, clock.now() + nodeset.capacity_cooldown))


def forget_disproved(site: Site, offering: Offering, made: Sequence[Instance]) -> None:
    stocks = {offering.stock(zone) for zone in {vm.zone for vm in made}}
    known = site.state.shortages.current(clock.now())
    site.state.shortages.forget(s for s in known if s.stock in stocks and s.size <= len(made))


def tried_last_round(site: Site, nodeset: Nodeset, size: int) -> frozenset[TryKey]:
    """Return the tries of the last failover for so many VMs, if it ran out of time."""
    max_age = 2 * site.resume_timeout(nodeset)
    return site.state.notes.read(_key(nodeset, size), frozenset[TryKey], max_age) or frozenset()


def leave_for_next_round(
    site: Site, nodeset: Nodeset, size: int, tried: Collection[TryKey]
) -> None:
    site.state.notes.put(_key(nodeset, size), sorted(tried))


def zones_at_fault(site: Site, offering: Offering, error: CloudError) -> tuple[str, ...]:
    """Return the zones that lack the offering's machine type, or something that the error names."""
    if not isinstance(error, Invalid) or isinstance(error, Forbidden) or offering.reservation:
        return ()

    def lacks(zone: str) -> bool:
        try:
            site.cloud.catalog.machine_type(zone, offering.machine_type)
        except CloudError as refusal:
            return isinstance(refusal, NotFound)
        return False

    return tuple(zone for zone in offering.zones if zone == error.zone or lacks(zone))


def _key(nodeset: Nodeset, size: int) -> str:
    return f"unfinished_failover/{nodeset.nodeset_name}/{size}"
