"""What each miss teaches: this group, the nodeset's other groups, and later resumes."""

from collections.abc import Sequence
from dataclasses import replace

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import (
    CloudError,
    Forbidden,
    Invalid,
    NotFound,
    QuotaExceeded,
    Stockout,
    Throttled,
)
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import failover
from slurm_gcp.policy.failover import FailedTry
from slurm_gcp.site import Site


class Lessons:
    def __init__(self, site: Site, nodeset: Nodeset, shared: list[FailedTry]) -> None:
        """`shared` has the shortages that any group of the nodeset has met in this resume."""
        self._site = site
        self._nodeset = nodeset
        self._shared = shared
        self._own: list[FailedTry] = []
        # A miss after which no other offering is worth a call.
        self.fatal: FailedTry | None = None

    @property
    def misses(self) -> list[FailedTry]:
        return [*self._shared, *self._own]

    def learn(self, miss: FailedTry, *, final: bool) -> FailedTry:
        """Remember a miss, and return it with the zones for which it holds."""
        site, step, error = self._site, miss.offering, miss.error
        if final or isinstance(error, Throttled):
            # Another offering would make the same VMs a second time, or meet the same limit.
            self.fatal = miss
        elif isinstance(error, Invalid):
            zones = self._zones_at_fault(step, error)
            if not zones and not step.entry and not self.misses:
                self.fatal = miss
            # After a shortage the fault may be this step's alone. An entry's is the whole entry's.
            zones = zones or (site.region_zones(self._nodeset.region) if step.entry else step.zones)
            miss = miss._replace(offering=replace(step, zones=zones))
        (self._shared if isinstance(error, Stockout | QuotaExceeded) else self._own).append(miss)
        until = clock.now() + self._nodeset.capacity_cooldown
        site.state.shortages.add(failover.shortages(miss, until))
        return miss

    def unlearn(self, step: Offering, made: Sequence[Instance]) -> None:
        """Forget the shortages that these new VMs disprove."""
        shortages = self._site.state.shortages
        stocks = {step.stock(zone) for zone in {each.zone for each in made}}
        known = shortages.current(clock.now())
        shortages.forget(each for each in known if each.stock in stocks and each.size <= len(made))

    def _zones_at_fault(self, step: Offering, error: Invalid) -> tuple[str, ...]:
        """Return the step's zones that lack its machine type, or something that the error names."""
        if isinstance(error, Forbidden) or step.reservation:
            return ()

        def lacks(zone: str) -> bool:
            try:
                self._site.cloud.catalog.machine_type(zone, step.machine_type)
            except CloudError as error:
                return isinstance(error, NotFound)
            return False

        return tuple(zone for zone in step.zones if zone == error.zone or lacks(zone))
