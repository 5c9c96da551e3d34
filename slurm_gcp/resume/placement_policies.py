"""A group's placement policies, and the zones to which their VMs have tied them."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import structs

from slurm_gcp.fan_out import side_by_side
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, Placement
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import ownership
from slurm_gcp.policy.launch_plan import Group
from slurm_gcp.site import Site

_CALLS_AT_ONCE = 32


class PlacementPolicies:
    def __init__(self, site: Site, group: Group) -> None:
        self._site = site
        self._group = group
        # Where the VMs are that use the policies.
        self.zones: frozenset[str] = frozenset()
        # For each policy that is known to exist, whether we made it.
        self._is_new: dict[Placement, bool] = {}

    def prepare(self, offering: Offering) -> None:
        """Make the policies side by side, and learn where the older ones' VMs are."""
        site, nodeset = self._site, self._group.nodeset
        may_move = len(offering.zones) > 1 or any(entry.zones for entry in nodeset.fallback)

        def members(policy: Placement) -> list[Instance]:
            with suppress(CloudError):  # Creating the VMs will meet it again, and say so.
                if not self.ensure(policy) and may_move:
                    zones, label = (
                        site.region_zones(nodeset.region),
                        (labels.PLACEMENT, policy.name),
                    )
                    return site.cloud.instances.in_zones(zones, label).instances
            return []

        found = side_by_side(members, set(self._group.placements.values()), _CALLS_AT_ONCE)
        self.zones = frozenset(vm.zone for some in found for vm in some)

    def ensure(self, policy: Placement) -> bool:
        """Make the policy if it is not known to exist, and return whether we made it."""
        if policy not in self._is_new:
            self._is_new[policy] = self.create(policy)
        return self._is_new[policy]

    def create(self, policy: Placement) -> bool:
        return self._site.cloud.policies.ensure(policy, self._site.signature)

    def in_zone(self, policy: Placement | None, zone: str) -> Placement | None:
        """A policy's VMs must share a zone, so in another zone a stand-in is used."""
        if policy is None or not self.zones or zone in self.zones:
            return policy
        number = self._site.region_zones(policy.region).index(zone) + 1
        return structs.replace(policy, name=ownership.stand_in_name(policy.name, number))

    def joined_by(self, vms: Iterable[Instance]) -> None:
        if self._group.placements and not self.zones:
            self.zones = frozenset(vm.zone for vm in vms)

    def left_by(self, vms: Iterable[Instance]) -> None:
        self.zones -= {vm.zone for vm in vms}
