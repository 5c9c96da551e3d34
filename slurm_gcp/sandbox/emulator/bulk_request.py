"""Reading a bulk insert, and refusing one that is wrong or one too many."""

import re
import time

from slurm_gcp.sandbox.emulator.blueprint import Blueprint, draw, template_properties
from slurm_gcp.sandbox.emulator.checks import check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import invalid, not_emulated, rate_limited
from slurm_gcp.sandbox.emulator.wire import Json, Request, merge_patch

MAX_COUNT = 5000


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


def blueprint_of(cloud: Cloud, request: Request) -> Blueprint:
    body, switches = request.body, cloud.switches
    if body.get("instanceFlexibilityPolicy"):
        raise not_emulated("instanceFlexibilityPolicy")
    base: Json = {}
    if template := body.get("sourceInstanceTemplate"):
        if "regions/" in template and not switches.bulk_accepts_regional_template:
            raise invalid("resource.sourceInstanceTemplate", template, "It must be global.")
        base = template_properties(cloud, template, request.project, request.region)
    patch = body.get("instanceProperties") or {}
    if not switches.empty_list_clears_template:
        patch = {key: value for key, value in patch.items() if value not in ([], None)}
    blueprint = draw(cloud, request.project, request.region, merge_patch(base, patch))
    model = blueprint.properties["scheduling"]["provisioningModel"]
    if model == "FLEX_START" and not switches.bulk_accepts_flex_start:
        raise invalid("resource.scheduling.provisioningModel", model, "Not for bulk inserts.")
    if blueprint.policy and "workloadPolicy" in cloud.store.get(blueprint.policy):
        why = "A workload policy is for managed instance groups."
        raise invalid("resource.resourcePolicies", blueprint.policy, why)
    return blueprint
