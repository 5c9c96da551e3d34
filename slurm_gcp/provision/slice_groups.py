"""TPU slices of Compute Engine machine types. Each is a managed group of ours, deleted with it."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import ClassVar

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp.config.names import node_number
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.gce.groups import region_of_location
from slurm_gcp.model import labels
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, InstanceGroup, Json
from slurm_gcp.model.errors import CloudError, NotFound, OutOfTime
from slurm_gcp.model.managed_group import ManagedGroup
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import ownership
from slurm_gcp.provision import group_members, requests
from slurm_gcp.provision.flex_start import group_of
from slurm_gcp.provision.provisioner import CreateResult
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

# Where our groups are, so that one is found even after its nodeset has been removed.
_LOCATIONS = "slice_locations"
_EMPTY_GROUP_GOES_IN = 60


class SliceGroups:
    name: ClassVar[str] = "TPU slices"
    # Each slice has its own workload policy, and so gets its own call.
    most_vms_a_call: ClassVar[int] = 1_000_000

    def __init__(self, site: Site) -> None:
        self._site = site
        self._groups = site.cloud.managed_groups
        # The description of a group and its template is this, and then its nodes.
        self._signature = f"{site.signature}; nodes "

    def serves(self, nodeset: Nodeset, offering: Offering) -> bool:
        return nodeset.has_slice_groups

    def api_calls(self, request: CreateRequest) -> list[Json]:
        config, nodeset, location = self._site.config, request.nodeset, request.location
        nodes = sorted(request.nodes, key=node_number)
        first, last = node_number(nodes[0]), node_number(nodes[-1])
        name = ownership.slice_name(
            config.slurm_cluster_name, nodeset.nodeset_name, first, os.urandom(3).hex()
        )
        description = self._signature + hostlist.fold(nodes)
        request = replace(request, labels={**request.labels, labels.SLICE: f"{first}-{last}"})
        template = requests.slice_template(request, name, description)
        group = requests.instance_group(request, name, config.project, description)
        group["targetSizePolicy"] = {"mode": "BULK"}
        members = {"instances": [{"name": node} for node in nodes]}
        region = f"regions/{nodeset.region}"
        return [
            {"method": "instanceTemplates.insert", "location": region, "body": template},
            {"method": "instanceGroupManagers.insert", "location": location, "body": group},
            {
                "method": "instanceGroupManagers.createInstances",
                "location": location,
                "body": members,
            },
        ]

    def create(self, request: CreateRequest) -> CreateResult:
        site, notes = self._site, self._site.state.notes
        if not request.deadlines.may_start():
            return CreateResult(error=OutOfTime())
        template, body, members = (call["body"] for call in self.api_calls(request))
        group = ManagedGroup(body["name"], request.location, body["description"])
        if group.location not in (known := notes.get(_LOCATIONS) or []):
            notes.put(_LOCATIONS, [*known, group.location])
        try:
            self._give_up_earlier(request.nodeset, group)
            self._groups.create(group.location, template, body)
        except CloudError as error:
            with suppress(CloudError):  # Sync collects what is left.
                self._delete(group, _EMPTY_GROUP_GOES_IN)
            return CreateResult(error=error, operation=group.name)
        result = group_members.fill(
            site, request, group, [members], lambda: self._groups.bulk_error(group)
        )
        if result.error and not result.unsure:
            # It would go on waiting for capacity, and other zones may have some now.
            try:
                self._delete(group, _EMPTY_GROUP_GOES_IN)
            except CloudError:
                return replace(result, made=[], may_follow=True)
            return replace(result, made=[])
        return result

    def _give_up_earlier(self, nodeset: Nodeset, new: ManagedGroup) -> None:
        """A resume that died may have left a group that waits to make VMs of the same names."""
        for group in self._listed(self._locations([nodeset])):
            if group.description == new.description and not self._has_vms(group):
                self._delete(group, _EMPTY_GROUP_GOES_IN)

    def list_requests(self, nodesets: Iterable[Nodeset]) -> list[CapacityRequest]:
        """A template whose group is gone, or was never made, is listed as an empty request."""
        locations, prefix = self._locations(nodesets), self._site.config.slurm_cluster_name[:20]
        # Templates are made first, so listed first: a launch in between leaves none looking alone.
        found = {
            template.name: self._as_request(
                ManagedGroup(
                    template.name, template.location, template.signature, template.created
                ),
                has_group=False,
            )
            for region in sorted(set(map(region_of_location, locations)))
            for template in self._site.cloud.groups.templates(region, prefix)
            if template.signature.startswith(self._signature)
        }
        for group in self._listed(locations):
            found[group.name] = self._as_request(group, has_group=True)
        return list(found.values())

    def _locations(self, nodesets: Iterable[Nodeset]) -> list[str]:
        locations = set(self._site.state.notes.get(_LOCATIONS) or ())
        for nodeset in (nodeset for nodeset in nodesets if nodeset.has_slice_groups):
            zones = self._site.allowed_zones(nodeset)
            locations.update(f"zones/{zone}" for zone in zones)
            locations.update([f"regions/{nodeset.region}"] if len(zones) > 1 else [])
        return sorted(locations)

    def _listed(self, locations: Iterable[str]) -> list[ManagedGroup]:
        groups = (group for at in locations for group in self._groups.in_location(at))
        return [group for group in groups if group.description.startswith(self._signature)]

    def _as_request(self, group: ManagedGroup, *, has_group: bool) -> CapacityRequest:
        nodes = hostlist.expand(group.description.removeprefix(self._signature))
        return CapacityRequest(
            name=group.name,
            noun="TPU slice",
            region=region_of_location(group.location),
            created=group.created,
            job=0,
            nodes=tuple(nodes) if has_group else (),
            state="filled" if has_group else "empty",
            note="",
            fits_only_its_job=False,
            provisioner=self.name,
            handle=group,
        )

    def cancel(self, request: CapacityRequest, wait: float | None) -> bool:
        if self._has_vms(request.handle):
            return False
        self._delete(request.handle, wait)
        return True

    def _has_vms(self, group: ManagedGroup) -> bool:
        try:
            return any(member.status for member in self._groups.members(group).values())
        except NotFound:
            return False

    def made(self, vm: Instance) -> bool:
        return labels.SLICE in vm.labels and labels.GROUP in vm.labels

    def delete(self, vms: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
        failures: dict[str, CloudError] = {}
        for (location, name), hosts in map_reduce(vms, group_of).items():
            try:
                self._delete(ManagedGroup(name, location, self._signature), None)
            except CloudError as error:
                # Another suspend may have been first.
                failures |= {vm.id: error for vm in hosts if not vm.stopping}
        return failures

    def _delete(self, group: ManagedGroup, wait: float | None) -> None:
        whole = InstanceGroup(group.name, group.location, group.description, group.created, 0, ())
        self._site.cloud.groups.delete(whole, wait=wait)
