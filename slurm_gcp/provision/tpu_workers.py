"""Finding the workers of TPUs, which Compute Engine does not list."""

from collections.abc import Collection, Iterable

from slurm_gcp.config.schema import Config
from slurm_gcp.model.cloud import Instance, Listing
from slurm_gcp.model.errors import CloudError
from slurm_gcp.site import Site

# Where we have made TPUs, so that one is found even after its nodeset has been removed.
_ZONES = "tpu_zones"


def zones(site: Site) -> set[str]:
    return _configured_zones(site.config) | set(site.state.notes.get(_ZONES) or ())


def remember_zones(site: Site, in_use: Collection[str]) -> None:
    known = set(site.state.notes.get(_ZONES) or ())
    if not known.issuperset(in_use):
        site.state.notes.put(_ZONES, sorted(known.union(in_use)))


def forget_zones(site: Site, empty: Collection[str]) -> None:
    known = set(site.state.notes.get(_ZONES) or ())
    if unused := known.intersection(empty) - _configured_zones(site.config):
        site.state.notes.put(_ZONES, sorted(known - unused))


def in_zones(site: Site, wanted: Iterable[str]) -> Listing:
    """List the workers of all TPUs there, but for those that `preserve_tpu` keeps stopped."""
    found, unreachable = [], {}
    for zone in sorted(wanted):
        try:
            found += [vm for vm in site.cloud.tpus.workers(zone) if not is_kept(site, vm)]
        except CloudError as error:
            unreachable[zone] = error
    return Listing(found, unreachable)


def named(site: Site, names: Collection[str], among: Collection[str]) -> Listing:
    """Find the workers with these names, in those of the zones where they could be."""
    possible: set[str] = set()
    for name in set(map(site.nodeset_name, names)):
        nodeset = site.config.nodeset.get(name)
        if nodeset is None or nodeset.is_tpu:
            possible |= zones(site)
    listing, wanted = in_zones(site, possible.intersection(among)), set(names)
    return Listing([vm for vm in listing.instances if vm.name in wanted], listing.unreachable)


def preserves(site: Site, worker: Instance) -> bool:
    """Whether its TPU is to be stopped, and not deleted, when its node powers down."""
    settings = site.config.nodeset_tpu.get(site.nodeset_name(worker.name))
    return bool(settings and settings.preserve_tpu and len(worker.tpu_nodes) == 1)


def is_kept(site: Site, worker: Instance) -> bool:
    return worker.status == "STOPPED" and preserves(site, worker)


def _configured_zones(config: Config) -> set[str]:
    tpus = (nodeset for nodeset in config.nodeset.values() if nodeset.is_tpu)
    return {zone for nodeset in tpus for zone in nodeset.zone_policy_allow}
