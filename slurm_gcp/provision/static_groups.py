"""Static nodes in the managed groups that a site has made for them: `provisioning_engine: MIG`.

The groups are never ours to make or delete. We add and remove their members.
"""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar

from more_itertools import chunked, map_reduce
from msgspec.structs import replace

from slurm_gcp.config.names import node_names, node_number
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fan_out import side_by_side
from slurm_gcp.model import labels
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, Json, last_segment
from slurm_gcp.model.errors import CloudError, Invalid, OutOfTime, Transient
from slurm_gcp.model.managed_group import ManagedGroup, Member
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import group_names
from slurm_gcp.policy.outdated import Origin
from slurm_gcp.provision import group_members, requests
from slurm_gcp.provision.boot_metadata import boot_metadata, origin
from slurm_gcp.provision.bulk_insert import BulkInsert
from slurm_gcp.provision.provisioner import CreateResult, combined
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.site import Site

log = logging.getLogger(__name__)

_GROUPS_AT_ONCE = 16
# Each member carries its own copy of the boot scripts.
_MEMBERS_A_CALL = 50


def group_of(site: Site, nodeset: Nodeset, number: int) -> ManagedGroup | None:
    """Find the group of a static node, in the nodeset's region or one of its zones."""
    name = group_names.of_static_node(site.config, nodeset, number)
    zones = (f"zones/{zone}" for zone in site.allowed_zones(nodeset))
    found = (
        site.cloud.managed_groups.find(at, name) for at in (f"regions/{nodeset.region}", *zones)
    )
    return next(filter(None, found), None)


def require_our_labels(site: Site, group: ManagedGroup) -> None:
    """A group cannot add labels, and a VM without these would be nobody's to delete."""
    has = site.cloud.catalog.template(group.template).properties.get("labels", {})
    needed = {labels.CLUSTER: site.config.slurm_cluster_name, labels.ROLE: "compute"}
    if not needed.items() <= has.items():
        wanted = " and ".join(f"{key}={value}" for key, value in needed.items())
        raise Invalid(
            f"the group {group.name} needs a template with the labels {wanted}, "
            f"which {last_segment(group.template)} lacks."
        )


def origin_of_members(site: Site, nodeset: Nodeset, group: ManagedGroup) -> Origin:
    """A group makes its VMs from its own template, whichever one the nodeset names."""
    template = site.cloud.catalog.template
    boot = boot_metadata(site, nodeset, template(nodeset.instance_template))
    return origin(site, nodeset, template(group.template), boot)


class StaticGroups:
    name: ClassVar[str] = "static groups"
    most_vms_a_call: ClassVar[int] = BulkInsert.most_vms_a_call

    def __init__(self, site: Site) -> None:
        self._site = site
        self._groups = site.cloud.managed_groups

    def serves(self, nodeset: Nodeset, offering: Offering) -> bool:
        return offering.in_groups

    def api_calls(self, request: CreateRequest) -> list[Json]:
        calls = []
        for group, part in self._by_group(request):
            if group is None:
                calls += BulkInsert(self._site).api_calls(part)
                continue
            where = {"location": group.location, "name": group.name}
            method = "instanceGroupManagers.createInstances"
            calls += [{"method": method, **where, "body": body} for body in _bodies(part)]
        return calls

    def create(self, request: CreateRequest) -> CreateResult:
        try:
            parts = self._by_group(request)
        except CloudError as error:
            return CreateResult(error=error)
        return combined(side_by_side(lambda part: self._create_in(*part), parts, _GROUPS_AT_ONCE))

    def _by_group(self, request: CreateRequest) -> list[tuple[ManagedGroup | None, CreateRequest]]:
        """Dynamic nodes are in no group."""
        site, nodeset = self._site, request.nodeset

        def group(node: str) -> ManagedGroup | None:
            number = node_number(node)
            if number >= nodeset.node_count_static:
                return None
            if found := group_of(site, nodeset, number):
                return found
            name = group_names.of_static_node(site.config, nodeset, number)
            raise Invalid(f"there is no instance group {name} in {nodeset.region}.")

        return [
            (found, replace(request, nodes=tuple(nodes)))
            for found, nodes in map_reduce(request.nodes, group).items()
        ]

    def _create_in(self, group: ManagedGroup | None, request: CreateRequest) -> CreateResult:
        site = self._site
        if group is None:
            return BulkInsert(site).create(request)
        if not request.deadlines.may_start():
            return CreateResult(error=OutOfTime())
        try:
            require_our_labels(site, group)
            made_from = origin_of_members(site, request.nodeset, group)
            self._free_names(request, group)
        except CloudError as error:
            return CreateResult(error=error)
        result = group_members.fill(site, request, group, _bodies(request))
        identity = replace(request.identity, origin=made_from)
        ours = identity.labels | requests.vm_labels(
            replace(request, placement=None, identity=identity)
        )
        # So that it is still deleted through its group when its nodeset has been removed.
        ours |= {labels.GROUP: group.name, labels.GROUP_SCOPE: group.location.partition("/")[0]}
        for failure in site.cloud.instances.add_labels(result.made, ours)[:1]:
            log.warning("Some new VMs of %s lack our labels: %s", group.name, failure)
        if result.error and not result.unsure:
            try:
                self._remove(
                    group, request.nodeset, {*request.nodes} - {vm.name for vm in result.made}
                )
            except CloudError:
                return replace(result, may_follow=True)
        return result

    def _free_names(self, request: CreateRequest, group: ManagedGroup) -> None:
        """A member outlasts its VM, and its name cannot be asked for again until it has gone."""
        names, members = set(request.nodes), self._groups.members(group)
        if taken := names & members.keys():
            # One whose VM the group has just made again is left, and becomes the node's.
            stale = {name for name in taken if not members[name].status or members[name].deleting}
            self._remove(group, request.nodeset, stale)
            seconds = request.deadlines.wait_for_answer()
            if not stale.isdisjoint(
                group_members.poll(self._site, group, stale.isdisjoint, seconds)
            ):
                raise Transient(f"the group {group.name} is still removing the earlier members.")

    def _remove(self, group: ManagedGroup, nodeset: Nodeset, names: Collection[str]) -> None:
        members = self._groups.members(group).values() if names else ()
        going = [member for member in members if member.name in names and not member.deleting]
        self._groups.delete_members(group, going, self._site.allowed_zones(nodeset)[0])

    def list_requests(self, nodesets: Iterable[Nodeset]) -> list[CapacityRequest]:
        """List the members that have no VM, since their group may make one at any time."""
        site, found = self._site, []
        for nodeset in (nodeset for nodeset in nodesets if nodeset.has_static_groups):
            static = set(node_names(site.config, nodeset)[: nodeset.node_count_static])
            firsts = range(0, len(static), group_names.nodes_in_a_group(nodeset))
            groups = list(filter(None, (group_of(site, nodeset, first) for first in firsts)))
            listed = side_by_side(self._groups.members, groups, _GROUPS_AT_ONCE)
            found += [
                CapacityRequest(
                    name=f"{group.name}/{member.name}",
                    noun="group member",
                    region=nodeset.region,
                    created=group.created,
                    job=0,
                    nodes=(member.name,),
                    state="filled",
                    note=str(member.error or ""),
                    fits_only_its_job=False,
                    provisioner=self.name,
                    handle=(group, nodeset),
                    is_group=False,
                )
                for group, members in zip(groups, listed, strict=True)
                for member in members.values()
                if member.name in static and not (member.status or member.deleting)
            ]
        return found

    def cancel(self, request: CapacityRequest, wait: float | None) -> bool:
        (group, nodeset), (node,) = request.handle, request.nodes
        member = self._groups.members(group).get(node)
        if member and member.status:
            return False
        self._remove(group, nodeset, [node])
        if wait is not None:
            group_members.poll(self._site, group, lambda members: node not in members, wait)
        return True

    def made(self, vm: Instance) -> bool:
        nodeset = self._site.config.nodeset.get(self._site.nodeset_name(vm.name))
        return bool(nodeset and nodeset.has_static_groups)

    def delete(self, vms: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
        """Delete members through their group, which would otherwise make them again."""
        site, outside = self._site, []
        failures: dict[str, CloudError] = {}
        for (name, _), some in map_reduce(vms, self._group_key).items():
            try:
                group = group_of(site, site.config.nodeset[name], node_number(some[0].name))
                members = self._groups.members(group) if group else {}
                inside = [vm for vm in some if _is_member(vm, members)]
                outside += [vm for vm in some if vm not in inside]
                going = [members[vm.name] for vm in inside if not members[vm.name].deleting]
                if group:
                    self._groups.delete_members(group, going, some[0].zone)
            except CloudError as error:
                failures |= {vm.id: error for vm in some}
        return failures | (BulkInsert(site).delete(outside, wait) if outside else {})

    def _group_key(self, vm: Instance) -> tuple[str, int]:
        nodeset = self._site.config.nodeset[self._site.nodeset_name(vm.name)]
        return nodeset.nodeset_name, node_number(vm.name) // group_names.nodes_in_a_group(nodeset)


def _is_member(vm: Instance, members: Mapping[str, Member]) -> bool:
    """A VM from before the site had groups may have the name of a member that waits for it."""
    member = members.get(vm.name)
    return bool(member and member.status and f"/zones/{vm.zone}/" in member.link)


def _bodies(request: CreateRequest) -> Sequence[Json]:
    metadata = dict(requests.identity_of(request).metadata)
    own = {"preservedState": {"metadata": metadata}} if metadata else {}
    return [
        {"instances": [{"name": node, **own} for node in some]}
        for some in chunked(request.nodes, _MEMBERS_A_CALL)
    ]
