"""What a trial launch would make."""

from collections.abc import Iterator
from dataclasses import dataclass

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits import prices
from slurm_gcp.model.errors import Closed, CloudError
from slurm_gcp.model.offering import Offering
from slurm_gcp.resume.offerings import Offerings
from slurm_gcp.site import Site


@dataclass(frozen=True, slots=True)
class Trial:
    nodeset: Nodeset
    # 0 for the nodeset as configured, otherwise the number of the fallback entry.
    entry: int
    offering: Offering | None = None
    hourly: float | None = None
    # Why it has no offering, and so cannot be tried.
    obstacle: str = ""

    @property
    def subject(self) -> str:
        name = self.nodeset.nodeset_name
        return f"{name} entry {self.entry}" if self.entry else name


def plan(site: Site, nodeset: Nodeset) -> Iterator[Trial]:
    """Yield a trial for the nodeset as configured, and one for each fallback entry."""
    try:
        if not nodeset.node_count_dynamic_max:
            raise Closed("it has only static nodes, which stay up")
        if nodeset.hosts_per_slice > 1:
            raise Closed("its smallest launch is a whole TPU slice; submit a job to try it")
        if stop := site.state.stops.on(nodeset.nodeset_name):
            raise Closed(stop.explanation)
        offerings = Offerings(site, nodeset)
    except (CloudError, Closed) as error:
        yield Trial(nodeset, 0, obstacle=str(error))
        return
    for entry in range(len(nodeset.fallback) + 1):
        try:
            offering = offerings.entry(entry)[0] if entry else offerings.first
        except CloudError as error:
            yield Trial(nodeset, entry, obstacle=str(error))
        else:
            hourly = prices.of_offering(site, offering).hourly
            yield Trial(nodeset, entry, offering, hourly)
