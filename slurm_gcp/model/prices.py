"""What VMs cost. Every price is for an hour."""

from typing import Literal, NamedTuple

from msgspec import Struct

HOURS_A_MONTH = 730

# By a SKU's description in lower case and without its place: the price of one vCPU, GiB or GPU.
Rates = dict[str, float]


class Sku(NamedTuple):
    """One item of the Cloud Billing catalogue, with its price for one `unit`."""

    description: str
    regions: tuple[str, ...]
    unit: str
    price: float


class PriceList(Struct, frozen=True):
    """The catalogue's prices in the regions that the cluster uses."""

    fetched: float
    currency: str
    regions: dict[str, Rates]


class Price(NamedTuple):
    """The price of one VM. If the catalogue lacks a part, that is in `missing`."""

    hourly: float | None
    source: Literal["config", "catalogue"] | None = None
    parts: tuple[tuple[str, float], ...] = ()
    missing: tuple[str, ...] = ()
