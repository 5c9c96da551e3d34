"""The Cloud Billing catalogue of Compute Engine, with the look-alike SKUs of the real one.

Rates in us-central1 are list prices of 2026 where those were at hand. The rest are made up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from slurm_gcp.sandbox.emulator.errors import ApiError, bad_request
from slurm_gcp.sandbox.emulator.wire import Json

PATH = "/v1/services/6F81-5844-456A/skus"
_AMERICAS = ("us-central1", "us-east1", "us-west1")
_TO_THE_DOLLAR = {"USD": 1, "EUR": 0.9, "GBP": 0.75}
# The standard rates of a core and a GiB, and the Spot rates.
_SERIES = {
    "N1 Predefined Instance": (0.031611, 0.004237, 0.00696, 0.00094),
    "Custom Instance": (0.033174, 0.004446, 0.00731, 0.00099),
    "N2 Instance": (0.031611, 0.004237, 0.01499, 0.00201),
    "N2 Custom Instance": (0.03319155, 0.00444885, 0.01574, 0.00211),
    "N2D AMD Instance": (0.027502, 0.003686, 0.0068, 0.00091),
    "E2 Instance": (0.02181159, 0.00292353, 0.0087, 0.00117),
    "Compute optimized": (0.033982, 0.004555, 0.0084, 0.00112),
    "C2D AMD Instance": (0.029563, 0.003959, 0.00993, 0.00133),
    "C3 Instance": (0.03465, 0.003938, 0.00849, 0.000965),
    "C4D Instance": (0.0327035, 0.003495578, 0.0131, 0.0014),
    "G2 Instance": (0.024988212, 0.002927448, 0.01, 0.00117),
    "A2 Instance": (0.031611, 0.004237, 0.0126, 0.0017),
    "A3 Instance": (0.025498, 0.00222, 0.0102, 0.00089),
}
_GPUS = {
    "Nvidia Tesla T4 GPU": (0.35, 0.14),
    "Nvidia L4 GPU": (0.560040239, 0.224),
    "Nvidia Tesla A100 GPU": (2.933908, 1.17),
    "Nvidia Tesla A100 80GB GPU": (3.928, 1.57),
    "Nvidia H100 80GB GPU": (9.7966, 3.92),
}


@dataclass
class Sku:
    description: str
    price: float
    unit: str = "h"
    regions: tuple[str, ...] = _AMERICAS
    usage_type: str = "OnDemand"
    # How much is free before the price applies.
    free: int = 0


def _machine(stem: str, core: float, ram: float, place: str = "Americas") -> Iterator[Sku]:
    regions = {"Americas": _AMERICAS, "Netherlands": ("europe-west4",)}.get(place, ("us-east4",))
    usage_type = "Preemptible" if stem.startswith("Spot") else "OnDemand"
    yield Sku(f"{stem} Core running in {place}", core, "h", regions, usage_type)
    unit = "GBy.h" if "C4D" in stem else "GiBy.h"
    yield Sku(f"{stem} Ram running in {place}", ram, unit, regions, usage_type)


def _usual_skus() -> Iterator[Sku]:
    yield from _machine("N2 Sole Tenancy Instance", 0.05, 0.007)
    yield from _machine("Sole Tenancy Premium for N2 Instance", 0.0031, 0.0004)
    for stem, (core, ram, spot_core, spot_ram) in _SERIES.items():
        yield from _machine(stem, core, ram)
        yield from _machine(f"Spot Preemptible {stem}", spot_core, spot_ram)
    yield from _machine("N2 Instance", 0.034802, 0.004664, "Netherlands")
    yield from _machine("Spot Preemptible N2 Instance", 0.01265, 0.001696, "Netherlands")
    yield from _machine("N2 Instance", 0.0356, 0.00477, "Northern Virginia")
    yield from _machine("N2 Instance", 0.0316, 0.00424, "Virginia")
    yield from _machine("DWS Defined Duration A3", 0.010934, 0.000952)
    yield Sku("N2 Custom Extended Instance Ram running in Americas", 0.00955, "GiBy.h")
    yield Sku("Commitment v1: N2 Cpu in Americas for 1 Year", 0.0199, usage_type="Commit1Yr")
    for name, (standard, spot) in _GPUS.items():
        yield Sku(f"{name} running in Americas", standard)
        attached = f"{name} attached to Spot Preemptible VMs running in Americas"
        yield Sku(attached, spot, usage_type="Preemptible")
    flex = "attached to DWS Defined Duration VMs running in Americas"
    yield Sku(f"Nvidia H100 80GB GPU {flex}", 4.200761)
    yield Sku("A4 Nvidia B200 (1 gpu slice) running in Americas", 16.11)
    yield Sku("Spot Preemptible A4 Nvidia B200 (1 gpu slice) running in Americas", 4.95)
    yield Sku("SSD backed Local Storage", 0.08, "GiBy.mo")
    spot_ssd = "SSD backed Local Storage attached to Spot Preemptible VMs"
    yield Sku(spot_ssd, 0.0428, "GiBy.mo", usage_type="Preemptible")
    yield Sku("Regional Balanced PD Capacity", 0.2, "GiBy.mo")
    disks = {"Storage PD": 0.04, "Balanced PD": 0.1, "SSD backed PD": 0.17}
    for name, price in (disks | {"Hyperdisk Balanced": 0.08}).items():
        yield Sku(f"{name} Capacity", price, "GiBy.mo", free=30 * (name == "Storage PD"))
        elsewhere = ("europe-west4", "us-east4")
        yield Sku(f"{name} Capacity in Netherlands", price * 1.1, "GiBy.mo", elsewhere[:1])
        yield Sku(f"{name} Capacity in Northern Virginia", price * 1.1, "GiBy.mo", elsewhere[1:])
    yield Sku("Hyperdisk Balanced IOPS in Iowa", 0.005, "mo")
    yield Sku("Hyperdisk Balanced Throughput in Iowa", 0.04, "mo")
    yield Sku("Network Inter Zone Data Transfer Out", 0.01, "GiBy", ("global",))


@dataclass
class Billing:
    """Tests and the sandbox may change any of these."""

    skus: list[Sku] = field(default_factory=lambda: list(_usual_skus()))
    enabled: bool = True
    # Google may send fewer than were asked for.
    page_size: int = 50

    def set_price(self, description: str, price: float) -> None:
        (sku,) = (sku for sku in self.skus if sku.description == description)
        sku.price = price

    def page(self, query: dict[str, str]) -> Json:
        if not self.enabled:
            message = "Cloud Billing API has not been used in this project or it is disabled."
            raise ApiError(403, "accessNotConfigured", message)
        if unknown := query.keys() - {"alt", "currencyCode", "fields", "pageSize", "pageToken"}:
            raise bad_request(f"Unknown name {min(unknown)!r}: Cannot bind query parameter.")
        currency, token = query.get("currencyCode", "USD"), query.get("pageToken", "0")
        size = query.get("pageSize", "5000")
        if currency not in _TO_THE_DOLLAR or not (token + size).isdecimal():
            raise bad_request("Request contains an invalid argument.")
        start = int(token)
        end = start + min(int(size), self.page_size)
        return {
            "skus": [_resource(sku, currency) for sku in self.skus[start:end]],
            "nextPageToken": str(end) if end < len(self.skus) else "",
        }


def _resource(sku: Sku, currency: str) -> Json:
    def tier(start: int, price: float) -> Json:
        units, nanos = divmod(round(price * _TO_THE_DOLLAR[currency] * 10**9), 10**9)
        money = {"currencyCode": currency, "units": str(units), "nanos": nanos}
        return {"startUsageAmount": start, "unitPrice": money}

    tiers = [*([tier(0, 0)] if sku.free else []), tier(sku.free, sku.price)]
    expression = {"usageUnit": sku.unit, "displayQuantity": 1, "tieredRates": tiers}
    return {
        "description": sku.description,
        "serviceRegions": sku.regions,
        "category": {"usageType": sku.usage_type},
        "pricingInfo": [{"pricingExpression": expression}],
    }
