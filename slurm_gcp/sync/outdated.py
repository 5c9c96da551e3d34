"""Finding the VMs that differ from those that the configuration would make now."""

import logging

from more_itertools import map_reduce

from slurm_gcp.config.names import node_number
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import labels
from slurm_gcp.model.errors import CloudError, ConfigError
from slurm_gcp.model.managed_group import ManagedGroup
from slurm_gcp.policy import outdated, ownership
from slurm_gcp.provision.boot_metadata import boot_metadata, origin
from slurm_gcp.provision.static_groups import group_of, origin_of_members
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot

log = logging.getLogger(__name__)


def find(site: Site, snapshot: Snapshot) -> dict[str, str]:
    """Return by node how its VM differs, or outdated.UNKNOWN. It is worked out once a snapshot."""
    if snapshot.outdated is None:
        snapshot.outdated = {}
        for name, nodes in map_reduce(snapshot.instances, site.nodeset_name).items():
            try:
                if nodeset := site.config.nodeset.get(name):
                    for group, some in _by_group(site, nodeset, nodes).items():
                        now = _current(site, nodeset, group)
                        snapshot.outdated |= _differing(site, snapshot, some, now)
            except (CloudError, ConfigError) as error:
                log.info("Cannot tell which VMs of nodeset %s are outdated: %s", name, error)
    return snapshot.outdated


def known(site: Site, snapshot: Snapshot) -> dict[str, str]:
    return {node: why for node, why in find(site, snapshot).items() if why != outdated.UNKNOWN}


def _by_group(
    site: Site, nodeset: Nodeset, nodes: list[str]
) -> dict[ManagedGroup | None, list[str]]:
    def group(node: str) -> ManagedGroup | None:
        number = node_number(node)
        return group_of(site, nodeset, number) if number < nodeset.node_count_static else None

    return map_reduce(nodes, group) if nodeset.has_static_groups else {None: nodes}


def _current(site: Site, nodeset: Nodeset, group: ManagedGroup | None) -> outdated.Current:
    if group:
        return outdated.Current({origin_of_members(site, nodeset, group)}, outdated.ANY_KIND)
    links = {nodeset.instance_template, *(entry.instance_template for entry in nodeset.fallback)}
    templates = map(site.cloud.catalog.template, filter(None, links))
    made_from = {
        template.link: (
            template,
            origin(site, nodeset, template, boot_metadata(site, nodeset, template)),
        )
        for template in templates
    }
    return outdated.current(nodeset, made_from)


def _differing(
    site: Site, snapshot: Snapshot, nodes: list[str], now: outdated.Current
) -> dict[str, str]:
    found: dict[str, str] = {}
    alike = map_reduce(
        filter(None, map(snapshot.vm_of, nodes)),
        lambda vm: (
            vm.zone,
            vm.machine_type,
            vm.model,
            vm.labels.get(labels.TEMPLATE),
            vm.labels.get(labels.SETTINGS),
        ),
    )
    for vms in alike.values():
        allowed = ownership.may_be_in(site.config, vms[0].name, vms[0].zone)
        if why := outdated.difference(vms[0], now, zone_is_allowed=allowed):
            found |= dict.fromkeys((vm.name for vm in vms), why)
    return found
