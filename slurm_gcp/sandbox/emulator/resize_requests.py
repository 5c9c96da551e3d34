"""Resize requests: queued until every VM can be had at once."""

from slurm_gcp.sandbox.emulator import errors, groups, lifecycle
from slurm_gcp.sandbox.emulator.blueprint import Blueprint, Site, sites
from slurm_gcp.sandbox.emulator.capacity import refusal, room, take
from slurm_gcp.sandbox.emulator.checks import FLEX_START_SECONDS, check_duration, check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import ApiError
from slurm_gcp.sandbox.emulator.listing import list_resources
from slurm_gcp.sandbox.emulator.operations import operate
from slurm_gcp.sandbox.emulator.wire import Json, Request, name_of

MAX_VMS = 1000


def insert(cloud: Cloud, request: Request) -> Json:
    body, group = request.body, cloud.store.get(request.parent)
    check_name(body.get("name", ""))
    path = f"{request.path}/{body['name']}"
    if cloud.store.find(path):
        raise errors.already_exists(path)
    _check_group(group)
    change = {}
    if duration := body.get("requestedRunDuration"):
        check_duration(duration, FLEX_START_SECONDS, "resource.requestedRunDuration")
        change["scheduling"] = {"maxRunDuration": duration, "instanceTerminationAction": "DELETE"}
    blueprint = groups.member_blueprint(cloud, request, group, change)
    spread = group.get("distributionPolicy", {}).get("zones", [group])
    zones = [name_of(place["zone"]) for place in spread]
    sites(cloud, blueprint, zones)
    instances = [{"name": name} for name in _names(cloud, request, group)]
    fields = body | {"instances": instances, "state": "CREATING"}
    resource = cloud.store.add(path, "instanceGroupManagerResizeRequest", fields)
    groups.resize(cloud, request.parent, len(instances))

    def accept() -> None:
        cloud.store.update(path, state="ACCEPTED")
        cloud.clock.retries.append(lambda: _settle(cloud, path, resource["id"], blueprint, zones))

    return operate(cloud, request, path, accept)


def list_requests(cloud: Cloud, request: Request) -> Json:
    cloud.store.get(request.parent)
    return list_resources(cloud, request)


def cancel(cloud: Cloud, request: Request) -> Json:
    path = request.parent
    if (state := cloud.store.get(path)["state"]) != "ACCEPTED":
        raise errors.condition_not_met(f"A resize request that is {state} cannot be cancelled.")
    _give_up(cloud, path, "CANCELLED", {})
    return operate(cloud, request, path, lambda: None)


def delete(cloud: Cloud, request: Request) -> Json:
    if (state := cloud.store.get(request.path)["state"]) in ("CREATING", "ACCEPTED"):
        raise errors.condition_not_met(f"A resize request that is {state} cannot be deleted.")
    return operate(cloud, request, request.path, lambda: cloud.store.remove(request.path))


def _check_group(group: Json) -> None:
    needed = {("instanceLifecyclePolicy", "defaultActionOnFailure"): "DO_NOTHING"}
    if "region" in group:
        needed["distributionPolicy", "targetShape"] = "ANY_SINGLE_ZONE"
        needed["updatePolicy", "instanceRedistributionType"] = "NONE"
    for (policy, field), value in needed.items():
        if group.get(policy, {}).get(field) != value:
            raise errors.bad_request(f"Resize requests need a group with {policy}.{field} {value}.")


def _names(cloud: Cloud, request: Request, group: Json) -> list[str]:
    names = [vm.get("name") or "" for vm in request.body.get("instances", [])]
    count = request.body.get("resizeBy", 0)
    if bool(names) == bool(count) or not 1 <= (count or len(names)) <= MAX_VMS:
        why = f"Give either it or instances, for 1 to {MAX_VMS} VMs."
        raise errors.invalid("resource.resizeBy", count, why)
    names += [f"{group['baseInstanceName']}-{cloud.store.new_id()[-4:]}" for _ in range(count)]
    taken = {vm.name for vm in groups.members(cloud, request.parent)}
    taken.update(groups.queued_names(cloud, request.parent))
    for name in names:
        check_name(name, "resource.instances.name")
        if name in taken:
            raise errors.already_exists(f"{request.parent}/instances/{name}")
        taken.add(name)
    return names


def _settle(cloud: Cloud, path: str, number: str, blueprint: Blueprint, zones: list[str]) -> bool:
    """Try to fill a request; return whether it has left the queue."""
    resource = cloud.store.find(path)
    if not resource or resource["id"] != number or resource["state"] != "ACCEPTED":
        return True
    names = [instance["name"] for instance in resource["instances"]]
    try:
        site = max(sites(cloud, blueprint, zones), key=lambda s: min(room(s.claims), len(names)))
        if room(site.claims) < len(names):
            raise refusal(site.claims)
    except ApiError as error:
        cloud.store.update(path, status={"lastAttempt": {"error": {"errors": [error.as_entry()]}}})
        return False
    wanted = [f"{site.scope}/instances/{name}" for name in names]
    if taken := [errors.already_exists(link).as_entry() for link in wanted if link in cloud.vms]:
        _give_up(cloud, path, "FAILED", {"error": {"errors": taken}})
    else:
        _fill(cloud, path, site, names)
    return True


def _fill(cloud: Cloud, path: str, site: Site, names: list[str]) -> None:
    take(site.claims, len(names))
    factory = lifecycle.Factory(cloud, site)
    vms = [factory.make(name) for name in names]
    cloud.created += [cloud.store.get(vm.path) for vm in vms]
    cloud.group_members[_group_of(path)] += vms
    cloud.store.update(path, state="SUCCEEDED", status={})
    groups.resize(cloud, _group_of(path), 0)

    def boot() -> None:
        for vm in vms:
            lifecycle.boot(cloud, vm)
            lifecycle.end_creation(vm)

    cloud.clock.after(cloud.switches.seconds_to_insert, boot)


def _give_up(cloud: Cloud, path: str, state: str, status: Json) -> None:
    resource = cloud.store.update(path, state=state, status=status)
    groups.resize(cloud, _group_of(path), -len(resource["instances"]))


def _group_of(path: str) -> str:
    return path.rsplit("/", 2)[0]
