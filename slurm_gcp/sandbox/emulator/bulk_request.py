"""Reading a bulk insert, and refusing one that is wrong or one too many."""

import re
import time
from dataclasses import replace

from slurm_gcp.sandbox.emulator.blueprint import Blueprint, Site, draw, sites, template_properties
from slurm_gcp.sandbox.emulator.checks import check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import ApiError, invalid, not_emulated, rate_limited
from slurm_gcp.sandbox.emulator.wire import Json, Request, merge_patch, without_empty

MAX_COUNT = 5000
MAX_MACHINE_TYPES = 10
NOT_FLEXIBLE = ("a3-ultra", "a4-", "a4x-")


def admit(cloud: Cloud, count: int) -> None:
    switches, recent, now = cloud.switches, cloud.bulk_requests, time.monotonic()
    while recent and recent[0] <= now - 1:
        recent.popleft()
    limits = (
        (len(recent) + 1, switches.max_bulk_requests_per_second),
        (cloud.bulk_operations + 1, switches.max_bulk_operations),
        (cloud.being_created + count, switches.max_vms_being_created),
    )
    if any(limit is not None and wanted > limit for wanted, limit in limits):
        raise rate_limited()
    recent.append(now)


def names_and_minimum(cloud: Cloud, request: Request) -> tuple[list[str], int]:
    body = request.body
    names = list(body.get("perInstanceProperties") or {})
    count = int(body.get("count") or len(names))
    minimum = int(body.get("minCount") or 0) or count
    if not 1 <= count <= MAX_COUNT:
        raise invalid("resource.count", count, f"Must be from 1 to {MAX_COUNT}.")
    if not 1 <= minimum <= count:
        raise invalid("resource.minCount", minimum, "Must be from 1 to count.")
    if bool(names) == bool(body.get("namePattern")):
        raise invalid("resource.namePattern", "", "Give either it or perInstanceProperties.")
    names = names or _numbered(cloud, request, count)
    if len(names) != count:
        raise invalid("resource.count", count, "Must equal the size of perInstanceProperties.")
    for name in names:
        check_name(name, "resource.perInstanceProperties")
    return names, minimum


def _numbered(cloud: Cloud, request: Request, count: int) -> list[str]:
    """Names from a pattern, continuing after the highest that exists."""
    pattern = re.fullmatch(r"([^#]*)(#{1,18})([^#]*)", request.body["namePattern"])
    if not pattern:
        raise invalid("resource.namePattern", request.body["namePattern"], "Needs one run of #.")
    prefix, digits, suffix = pattern[1], len(pattern[2]), pattern[3]
    taken = re.compile(rf"{re.escape(prefix)}(\d{{{digits}}}){re.escape(suffix)}")
    last = max(
        (int(m[1]) for vm in cloud.vms.values() if (m := taken.fullmatch(vm.name))), default=0
    )
    if last + count >= 10**digits:
        raise invalid("resource.namePattern", pattern[0], "It has too few digits.")
    return [f"{prefix}{last + number:0{digits}}{suffix}" for number in range(1, count + 1)]


def sites_of(cloud: Cloud, request: Request, zones: list[str]) -> list[Site]:
    """Where the request's VMs could run, the best rank first."""
    properties = _properties(cloud, request)
    found, refusals = [], []
    for rank, change in _selections(cloud, request):
        try:
            blueprint = _blueprint(cloud, request, properties | change)
            found += sites(cloud, replace(blueprint, rank=rank), zones)
        except ApiError as error:
            refusals.append(error)  # A machine type that will not do is dropped.
    if not found:
        raise refusals[0]
    if cloud.switches.instance_flexibility == "first rank only":
        return [site for site in found if site.blueprint.rank == found[0].blueprint.rank]
    return found


def _selections(cloud: Cloud, request: Request) -> list[tuple[int, Json]]:
    """Each machine type's rank and the properties that go with it, the best first."""
    policy, field = (
        request.body.get("instanceFlexibilityPolicy"),
        "resource.instanceFlexibilityPolicy",
    )
    if not policy:
        return [(0, {})]
    if request.zone or cloud.switches.instance_flexibility == "refused":
        raise invalid(field, "", "It is not supported for this request.")
    choices = []
    for name, selection in (policy.get("instanceSelections") or {}).items():
        check_name(name, f"{field}.instanceSelections")
        if selection.get("disks"):
            raise not_emulated("disks in an instance selection")
        platform = without_empty(minCpuPlatform=selection.get("minCpuPlatform"))
        for machine_type in selection.get("machineTypes") or ():
            if machine_type.startswith(NOT_FLEXIBLE):
                raise invalid(field, machine_type, "This machine type is not supported.")
            choices.append(
                (int(selection.get("rank") or 0), {"machineType": machine_type} | platform)
            )
    if not 1 <= len(choices) <= MAX_MACHINE_TYPES:
        raise invalid(field, len(choices), f"Give from 1 to {MAX_MACHINE_TYPES} machine types.")
    return sorted(choices, key=lambda choice: choice[0])


def _properties(cloud: Cloud, request: Request) -> Json:
    body, switches = request.body, cloud.switches
    base: Json = {}
    if template := body.get("sourceInstanceTemplate"):
        if "regions/" in template and not switches.bulk_accepts_regional_template:
            raise invalid("resource.sourceInstanceTemplate", template, "It must be global.")
        base = template_properties(cloud, template, request.project, request.region)
    patch = body.get("instanceProperties") or {}
    if not switches.empty_list_clears_template:
        patch = {key: value for key, value in patch.items() if value not in ([], None)}
    if not switches.null_clears_template:
        patch = merge_patch({}, patch)
    return dict(merge_patch(base, patch))


def _blueprint(cloud: Cloud, request: Request, properties: Json) -> Blueprint:
    switches = cloud.switches
    blueprint = draw(cloud, request.project, request.region, properties)
    if not request.zone and blueprint.machine.name.startswith(switches.not_in_regional_scope):
        why = "These machine types are not supported in regional scope."
        raise invalid("resource.instanceProperties", blueprint.machine.name, why)
    model = blueprint.properties["scheduling"]["provisioningModel"]
    if model == "FLEX_START" and not switches.bulk_accepts_flex_start:
        raise invalid("resource.scheduling.provisioningModel", model, "Not for bulk inserts.")
    if blueprint.policy and "workloadPolicy" in cloud.store.get(blueprint.policy):
        why = "A workload policy is for managed instance groups."
        raise invalid("resource.resourcePolicies", blueprint.policy, why)
    return blueprint
