"""Managed instance groups that start empty, and grow through resize requests or by name."""

from collections.abc import Iterator

from slurm_gcp.sandbox.emulator import errors, lifecycle, policies
from slurm_gcp.sandbox.emulator.blueprint import Blueprint, draw, template_properties
from slurm_gcp.sandbox.emulator.checks import check_labels, check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud, Vm
from slurm_gcp.sandbox.emulator.operations import Operation, operate
from slurm_gcp.sandbox.emulator.wire import (
    Json,
    Request,
    link,
    merge_patch,
    name_of,
    path_of,
    without_empty,
)

MAX_DELETED_AT_ONCE = 1000


def insert(cloud: Cloud, request: Request) -> Json:
    name = request.body.get("name", "")
    check_name(name)
    path = f"{request.path}/{name}"
    cloud.require("compute.instanceGroups.create", path)
    if cloud.store.find(path):
        raise errors.already_exists(path)
    if "targetSize" not in request.body:
        raise errors.invalid("resource.targetSize", "", "Required field not specified.")
    if request.body["targetSize"]:
        raise errors.not_emulated("groups that start with a targetSize above 0")
    defaults = {"baseInstanceName": name, "status": {"isStable": True}}
    cloud.store.add(path, "instanceGroupManager", _checked(cloud, request, defaults | request.body))
    cloud.group_members[path], cloud.named_members[path] = [], {}
    return operate(cloud, request, path, lambda: None)


def patch(cloud: Cloud, request: Request) -> Json:
    """Change what future members will be like."""
    if "targetSize" in request.body:
        raise errors.not_emulated("patching a group's targetSize")
    group = merge_patch(
        cloud.store.get(request.path), request.body | {"name": name_of(request.path)}
    )
    cloud.store.put(request.path, _checked(cloud, request, group))
    return operate(cloud, request, request.path, lambda: None)


def _checked(cloud: Cloud, request: Request, group: Json) -> Json:
    """Return a group with its references spelt out, or refuse it."""
    project, region = request.project, request.region
    versions = group.get("versions") or [{}]
    template = versions[0].get("instanceTemplate") or group.get("instanceTemplate", "")
    template_properties(cloud, template, project, region)
    check_labels(_common(group).get("labels", {}))
    group = group | {"instanceTemplate": link(path_of(template, project))}
    if policy := group.get("resourcePolicies", {}).get("workloadPolicy"):
        path = policies.resolve(cloud, policy, project, region)
        if "workloadPolicy" not in cloud.store.get(path):
            raise errors.invalid(policies.FIELD, policy, "It is not a workload policy.")
        group["resourcePolicies"] = {"workloadPolicy": link(path)}
    if not request.zone:
        given = group.get("distributionPolicy", {})
        zones = [name_of(zone.get("zone", "")) for zone in given.get("zones", [])]
        if strangers := set(zones) - set(cloud.zones(region)):
            why = f"Must be a zone of {region}."
            raise errors.invalid("resource.distributionPolicy.zones", min(strangers), why)
        group["distributionPolicy"] = {
            "targetShape": given.get("targetShape", "EVEN"),
            "zones": [
                {"zone": link(f"projects/{project}/zones/{zone}")}
                for zone in zones or cloud.zones(region)
            ],
        }
    return group


def delete(cloud: Cloud, request: Request) -> Json:
    path = request.path
    cloud.store.get(path)
    cloud.require("compute.instanceGroups.delete", path)
    operation = Operation.accept(cloud, request, path)
    cloud.store.collections.pop(f"{path}/resizeRequests", None)
    for member in cloud.named_members[path].values():
        member.deleting = True

    def remove() -> None:
        for vm in cloud.group_members.pop(path, []):
            lifecycle.delete(cloud, vm)
        cloud.store.collections.pop(f"{path}/resizeRequests", None)
        cloud.named_members.pop(path, None)
        cloud.store.remove(path)

    for vm in members(cloud, path):
        lifecycle.shut_down(cloud, vm, "STOPPING")
    operation.finish_later(remove, cloud.switches.delete_seconds)
    return operation.first_answer()


def delete_instances(cloud: Cloud, request: Request) -> Json:
    path, references = request.parent, request.body.get("instances", [])
    by_path = {vm.path: vm for vm in members(cloud, path)}
    if not 1 <= len(references) <= MAX_DELETED_AT_ONCE:
        why = f"Give from 1 to {MAX_DELETED_AT_ONCE} instances."
        raise errors.invalid("resource.instances", len(references), why)
    if cloud.store.get(path).get("targetSizePolicy", {}).get("mode") == "BULK":
        raise errors.bad_request("The VMs of a group in BULK mode cannot be deleted one by one.")
    named = cloud.named_members[path]
    leaving = [named[name] for name in map(name_of, references) if name in named]
    doomed = []
    for reference in references:
        if vm := by_path.pop(path_of(reference, request.project), None):
            doomed.append(vm)
        elif name_of(reference) in named:
            resize(cloud, path, -(not named[name_of(reference)].deleting))
        elif not request.body.get("skipInstancesOnValidationError"):
            raise errors.invalid(
                "resource.instances", reference, "It is not a member of the group."
            )
    resize(cloud, path, -sum(not vm.deleting for vm in doomed))
    for member in leaving:
        member.deleting = True
    for vm in doomed:
        vm.deleting = True
        lifecycle.shut_down(cloud, vm, "STOPPING")

    def remove() -> None:
        for vm in doomed:
            lifecycle.delete(cloud, vm)
        for member in leaving:
            if named.get(member.name) is member:
                del named[member.name]

    # The operation only marks the members; they go in their own time.
    seconds = cloud.switches.delete_seconds
    cloud.clock.after(cloud.switches.operation_seconds if seconds is None else seconds, remove)
    return operate(cloud, request, path, lambda: None)


def list_managed_instances(cloud: Cloud, request: Request) -> Json:
    if "filter" in request.params:
        raise errors.not_emulated("filtering managed instances")
    managed = []
    for vm in members(cloud, request.parent):
        resource = cloud.store.get(vm.path)
        action = "NONE" if vm.after_creation is None else "CREATING"
        managed.append(
            {
                "name": vm.name,
                "id": resource["id"],
                "instance": resource["selfLink"],
                "instanceStatus": resource["status"],
                "currentAction": "DELETING" if vm.deleting else action,
            }
        )
    managed += [
        {"name": name, "currentAction": "CREATING"} for name in queued_names(cloud, request.parent)
    ]
    with_vm = {entry["name"] for entry in managed}
    for name, member in cloud.named_members[request.parent].items():
        if name not in with_vm:
            place = link(f"projects/{request.project}/zones/{member.zone}/instances/{name}")
            action = "DELETING" if member.deleting else "NONE" if member.vm else "CREATING"
            managed.append(
                without_empty(
                    name=name,
                    instance=place if request.zone or cloud.switches.links_unmade_members else "",
                    currentAction=action,
                    lastAttempt=without_empty(errors=member.errors),
                )
            )
    return without_empty(managedInstances=managed)


def members(cloud: Cloud, path: str) -> list[Vm]:
    cloud.store.get(path)
    return [vm for vm in cloud.group_members[path] if cloud.exists(vm)]


def queued_names(cloud: Cloud, path: str) -> Iterator[str]:
    for resource in cloud.store.collections[f"{path}/resizeRequests"].by_name.values():
        if resource["state"] in ("CREATING", "ACCEPTED"):
            yield from (instance["name"] for instance in resource["instances"])


def resize(cloud: Cloud, path: str, change: int) -> None:
    waiting = any(queued_names(cloud, path))
    size = cloud.store.get(path)["targetSize"] + change
    cloud.store.update(path, targetSize=size, status={"isStable": not waiting})


def member_blueprint(cloud: Cloud, request: Request, group: Json, change: Json) -> Blueprint:
    """The template, under the group's policy and `change`. allInstancesConfig has no effect."""
    project, region = request.project, request.region
    properties = template_properties(cloud, group["instanceTemplate"], project, region)
    if properties.get("resourcePolicies"):
        why = "A resize request cannot use a template with a placement policy."
        raise errors.invalid("instanceTemplate", group["instanceTemplate"], why)
    metadata = {
        **{
            item["key"]: item.get("value")
            for item in properties.get("metadata", {}).get("items", [])
        },
        "instance-template": path_of(group["instanceTemplate"], project),
        "created-by": path_of(group["selfLink"], project),
    }
    own = {
        "metadata": {"items": [{"key": key, "value": value} for key, value in metadata.items()]},
        "resourcePolicies": list(group.get("resourcePolicies", {}).values()),
    }
    return draw(cloud, project, region, merge_patch(merge_patch(properties, own), change))


def _common(group: Json) -> Json:
    common: Json = group.get("allInstancesConfig", {}).get("properties", {})
    return common
