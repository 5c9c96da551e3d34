"""Queueing for flex-start capacity, with an instance group and a resize request for each job.

The wait may take hours, so resume only makes the request, and sync carries it from there.
"""

import os
from collections.abc import Collection, Iterable
from typing import ClassVar

from more_itertools import map_reduce

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.gce.groups import region_of_location
from slurm_gcp.model import labels
from slurm_gcp.model.capacity_request import CapacityRequest, State
from slurm_gcp.model.cloud import Instance, InstanceGroup, Json, region_of
from slurm_gcp.model.errors import CloudError, NotFound, Throttled, Transient
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import ownership
from slurm_gcp.provision import requests
from slurm_gcp.provision.bulk_insert import BulkInsert
from slurm_gcp.provision.provisioner import CreateResult
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.site import Site

MODEL = "FLEX_START"
# Where our groups are, so that one is found even after its nodeset has been removed.
_LOCATIONS = "group_locations"


class FlexStart:
    name: ClassVar[str] = "flex-start"
    most_vms_a_call: ClassVar[int] = 1000

    def __init__(self, site: Site) -> None:
        self._site = site

    def serves(self, nodeset: Nodeset, offering: Offering) -> bool:
        return nodeset.queues_for_capacity and offering.model == MODEL

    def api_calls(self, request: CreateRequest) -> list[Json]:
        config, nodeset, location = self._site.config, request.nodeset, request.location
        name = ownership.group_name(
            config.slurm_cluster_name, nodeset.nodeset_name, request.job, os.urandom(4).hex()
        )
        group = requests.instance_group(request, name, config.project, self._site.signature)
        resize = requests.resize_request(request, name)
        template = requests.group_template(request, name, self._site.signature)
        region = f"regions/{nodeset.region}"
        return [
            {"method": "instanceTemplates.insert", "location": region, "body": template},
            {"method": "instanceGroupManagers.insert", "location": location, "body": group},
            {"method": "resizeRequests.insert", "location": location, "body": resize},
        ]

    def create(self, request: CreateRequest) -> CreateResult:
        template, group, resize = (call["body"] for call in self.api_calls(request))
        notes = self._site.state.notes
        if request.location not in (known := notes.get(_LOCATIONS) or []):
            notes.put(_LOCATIONS, [*known, request.location])
        try:
            self._site.cloud.groups.create(request.location, template, group, resize)
        except CloudError as error:
            if isinstance(error, Transient) and not isinstance(error, Throttled):
                return self._after_lost_answer(request, group["name"], error)
            return CreateResult(error=error, operation=group["name"])
        return CreateResult(queued=request.nodes, operation=group["name"])

    def _after_lost_answer(
        self, request: CreateRequest, group: str, error: Transient
    ) -> CreateResult:
        """The request may be queued all the same, and then must not be made a second time."""
        try:
            if self._site.cloud.groups.requests(request.location, group):
                return CreateResult(queued=request.nodes, operation=group)
        except CloudError:
            return CreateResult(error=error, unsure=True, operation=group)
        return CreateResult(error=error, operation=group)

    def list_requests(self, nodesets: Iterable[Nodeset]) -> list[CapacityRequest]:
        """A template whose group is gone, or was never made, is listed as an empty request."""
        site = self._site
        locations = set(site.state.notes.get(_LOCATIONS) or ())
        for nodeset in nodesets:
            if nodeset.queues_for_capacity:
                locations.add(f"regions/{nodeset.region}")
                locations.update(f"zones/{zone}" for zone in site.allowed_zones(nodeset))
        prefix, groups = site.config.slurm_cluster_name[:20], site.cloud.groups
        # Templates are made first, so listed first: a launch in between leaves none looking alone.
        found = {
            template.name: template
            for region in sorted(set(map(region_of_location, locations)))
            for template in groups.templates(region, prefix)
            if template.signature == site.signature
        }
        for location in sorted(locations):
            found |= {group.name: group for group in groups.in_location(location, prefix)}
        return [
            self._as_request(group, job)
            for group in found.values()
            if (job := ownership.group_job(site.config, site.signature, group)) is not None
        ]

    def _as_request(self, group: InstanceGroup, job: int) -> CapacityRequest:
        resizes = [resize for resize in group.requests if resize.queued] or group.requests
        nodes = tuple(node for resize in resizes for node in resize.nodes)
        nodeset = (
            self._site.config.nodeset.get(self._site.nodeset_name(nodes[0])) if nodes else None
        )
        return CapacityRequest(
            name=group.name,
            noun="flex-start request",
            region=region_of_location(group.location),
            created=group.created,
            job=job,
            nodes=nodes,
            state=_state(group),
            note=" ".join(resize.trouble for resize in resizes if resize.trouble),
            fits_only_its_job=bool(nodeset and nodeset.dws_flex.use_job_duration),
            provisioner=self.name,
            handle=group,
        )

    def cancel(self, request: CapacityRequest, wait: float | None) -> bool:
        groups, group = self._site.cloud.groups, request.handle
        # Deleting a group deletes its VMs, and it may have been filled since it was listed.
        now = groups.requests(group.location, group.name)
        if now and [resize.state for resize in now] != [resize.state for resize in group.requests]:
            return False
        groups.delete(group, wait=wait)
        return True

    def made(self, vm: Instance) -> bool:
        return labels.GROUP in vm.labels

    def delete(self, vms: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
        """Delete through the group, which otherwise goes on counting the VMs."""
        failures: dict[str, CloudError] = {}
        for (location, group), members in map_reduce(vms, group_of).items():
            try:
                self._site.cloud.groups.delete_members(location, group, members)
            except NotFound:
                failures |= BulkInsert(self._site).delete(members, wait)
            except CloudError as error:
                failures |= {vm.id: error for vm in members}
        return failures


def _state(group: InstanceGroup) -> State:
    states = {resize.state for resize in group.requests}
    if any(resize.queued for resize in group.requests):
        return "queued"
    if states & {"FAILED", "CANCELLED"}:
        return "failed" if "FAILED" in states else "cancelled"
    return "filled" if states or group.size else "empty"


def group_of(vm: Instance) -> tuple[str, str]:
    regional = vm.labels.get(labels.GROUP_SCOPE) == "regions"
    location = f"regions/{region_of(vm.zone)}" if regional else f"zones/{vm.zone}"
    return location, vm.labels[labels.GROUP]
