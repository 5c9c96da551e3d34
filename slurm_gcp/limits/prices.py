"""The price of a VM: as typed in the configuration, or else from the fetched catalogue."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from slurm_gcp import clock
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model.cloud import Instance, Template, region_of
from slurm_gcp.model.errors import CloudError, Invalid
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.prices import Price, PriceList
from slurm_gcp.policy import pricing
from slurm_gcp.provision import flex_start
from slurm_gcp.site import Site

_TEMPLATE_MAX_AGE = 3600


def fetch(site: Site) -> PriceList:
    """Replace the stored prices, unless the catalogue cannot be read in full."""
    config = site.config
    rates = pricing.rates_by_region(site.cloud.billing.skus(config.currency), _regions(config))
    if rates and not any(rates.values()):
        raise Invalid(f"the Cloud Billing catalogue has no price in {', '.join(rates)}.")
    prices = PriceList(clock.now(), config.currency, rates)
    site.state.prices.write(prices)
    return prices


def covers(prices: PriceList, config: Config) -> bool:
    return prices.currency == config.currency and prices.regions.keys() >= _regions(config)


def of_offering(site: Site, offering: Offering) -> Price:
    return _price(site, offering.machine_type, offering.model, offering.zones, offering.configured)


def record(site: Site, offering: Offering, made: Iterable[Instance]) -> None:
    """Keep the price of new VMs, which may be gone before sync sees them."""
    if (hourly := of_offering(site, offering).hourly) is not None:
        site.state.shares.price([(vm.id, hourly) for vm in made])


def of_nodeset(site: Site, nodeset: Nodeset) -> Price:
    """Return the price of its VMs with no fallback."""
    try:
        template = site.cloud.catalog.template(nodeset.instance_template)
        zones = site.allowed_zones(nodeset)
    except CloudError:
        return Price(None, missing=("template",))
    template = template.patched(nodeset.instance_properties)
    model = flex_start.MODEL if nodeset.queues_for_capacity else template.model
    return _price(site, template.machine_type, model, zones, template if zones else None)


def of_vm(
    site: Site, nodeset: str, machine_type: str, model: str, zone: str, entry: str | None
) -> Price:
    """`entry` is the VM's label with the number of its fallback entry, or None if it has gone."""
    template, settings = None, site.config.nodeset.get(nodeset)
    if settings and entry is None and any(other.instance_template for other in settings.fallback):
        settings = None  # There is no telling which template it came from.
    if settings and site.config.price(machine_type, model) is None and site.state.prices.content:
        with suppress(CloudError):
            template = _priced_properties(site, settings, entry or "")
    return _price(site, machine_type, model, [zone], template)


def _price(
    site: Site, machine_type: str, model: str, zones: Sequence[str], template: Template | None
) -> Price:
    config = site.config
    if (typed := config.price(machine_type, model)) is not None:
        return Price(typed, "config")
    prices = site.state.prices.content
    if prices is None or prices.currency != config.currency:
        return Price(None)
    if template is None:
        return Price(None, missing=("template",))
    try:
        machine = site.machine_type(zones, machine_type)
    except CloudError:
        return Price(None, missing=("machine type",))
    rates = prices.regions.get(region_of(zones[0]), {})
    return pricing.list_price(rates, machine, model, template, config.price_discount or 0)


def _priced_properties(site: Site, nodeset: Nodeset, entry: str) -> Template:
    """Return the template's disks and GPUs, from memory, since every pass of sync asks."""
    links = {str(n): fallback.instance_template for n, fallback in enumerate(nodeset.fallback, 1)}
    link = links.get(entry) or nodeset.instance_template
    properties = site.state.notes.get(f"priced/{link}", max_age=_TEMPLATE_MAX_AGE)
    if properties is None:
        whole = site.cloud.catalog.template(link).properties
        properties = {
            "guestAccelerators": whole.get("guestAccelerators"),
            "disks": [pricing.priced_fields(disk) for disk in whole.get("disks") or ()],
        }
        site.state.notes.put(f"priced/{link}", properties)
    return Template(link, properties).patched(nodeset.instance_properties)


def _regions(config: Config) -> set[str]:
    return {nodeset.region for nodeset in config.nodeset.values()}
