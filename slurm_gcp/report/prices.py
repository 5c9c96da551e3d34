"""The price of everything that each nodeset could get."""

from collections.abc import Iterator

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits import prices
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.offering import Offering
from slurm_gcp.resume.offerings import Offerings
from slurm_gcp.site import Site


def price_list(site: Site) -> list[Json]:
    """Nodesets that pay the same for a kind of VM share a row. Trouble goes to `site.problems`."""
    found = [
        (offering.machine_type, offering.model, nodeset.region, price, nodeset.nodeset_name)
        for nodeset in managed_nodesets(site.config)
        for offering in _offerings(site, nodeset)
        for price in [prices.of_offering(site, offering)]
    ]
    kinds = map_reduce(found, lambda row: row[:4], lambda row: row[4])
    return [
        {
            "machine_type": machine_type,
            "provisioning_model": model,
            "region": region,
            "hourly": price.hourly and round(price.hourly, 9),
            "source": price.source,
            "nodesets": list(dict.fromkeys(nodesets)),
            "parts": {part: round(hourly, 9) for part, hourly in price.parts},
            "missing": list(price.missing),
        }
        for (machine_type, model, region, price), nodesets in kinds.items()
    ]


def _offerings(site: Site, nodeset: Nodeset) -> Iterator[Offering]:
    with site.best_effort(f"price nodeset {nodeset.nodeset_name}"):
        # A reservation changes no price, and one that has not begun would be in the way.
        offerings = Offerings(site, replace(nodeset, future_reservation=None))
        yield from offerings.in_order(range(1, len(nodeset.fallback) + 1))
