"""Rules for names, labels, metadata and scheduling that no schema expresses."""

import re

from slurm_gcp.sandbox.emulator.catalogue import MachineType
from slurm_gcp.sandbox.emulator.errors import bad_request, invalid
from slurm_gcp.sandbox.emulator.wire import Json

NAME = re.compile(r"[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?")
LABEL_TEXT = re.compile(r"[\w-]{0,63}")
METADATA_KEY = re.compile(r"[a-zA-Z0-9_-]{1,127}")
MAX_LABELS = 64
MAX_METADATA_VALUE = 256 * 1024
MAX_METADATA = 512 * 1024
RUN_SECONDS = range(30, 120 * 86400 + 1)
FLEX_START_SECONDS = range(600, 7 * 86400 + 1)
SCHEDULING = "resource.scheduling"


def check_name(name: str, field: str = "resource.name") -> None:
    if not NAME.fullmatch(name):
        raise invalid(field, name, f"Must be a match of regex '{NAME.pattern}'")


def check_labels(labels: dict[str, str], field: str = "resource.labels") -> None:
    if len(labels) > MAX_LABELS:
        raise invalid(field, len(labels), f"At most {MAX_LABELS} labels are allowed.")
    for key, value in labels.items():
        if not (key[:1].isalpha() and _is_label_text(key)):
            raise invalid(field, key, "The label key violates format constraints.")
        if not _is_label_text(value or ""):
            raise invalid(field, value, "The label value violates format constraints.")


def _is_label_text(text: str) -> bool:
    return bool(LABEL_TEXT.fullmatch(text)) and text == text.lower()


def check_metadata(items: list[Json]) -> None:
    field = "resource.metadata"
    sizes: dict[str, int] = {}
    for item in items:
        key, size = item.get("key") or "", len((item.get("value") or "").encode())
        if not METADATA_KEY.fullmatch(key):
            raise invalid(field, key, f"A key must be a match of regex '{METADATA_KEY.pattern}'")
        if key in sizes:
            raise invalid(field, key, "Metadata has a duplicate key.")
        if size > MAX_METADATA_VALUE:
            raise invalid(field, key, f"A value may have at most {MAX_METADATA_VALUE} bytes.")
        sizes[key] = len(key) + size
    if (total := sum(sizes.values())) >= MAX_METADATA:
        raise invalid(field, total, f"Metadata must stay under {MAX_METADATA} bytes.")


def check_disks(disks: list[Json]) -> None:
    if not disks or not disks[0].get("boot"):
        raise invalid("resource.disks", "", "The first disk must be a boot disk.")
    for index, disk in enumerate(disks):
        field = f"resource.disks[{index}].initializeParams"
        params = disk.get("initializeParams") or {}
        check_labels(params.get("labels") or {}, f"{field}.labels")
        disk_type = params.get("diskType") or ""
        if "/" in disk_type:
            raise invalid(f"{field}.diskType", disk_type, "Must be a name, not a URL.")
        if params.get("labels") and (disk.get("type") == "SCRATCH" or disk_type == "local-ssd"):
            raise invalid(f"{field}.labels", "", "A local SSD cannot have labels.")


def usual_scheduling(asked: Json, machine: MachineType, has_gpus: bool) -> Json:
    """Fill in the scheduling fields that were left out."""
    model = asked.get("provisioningModel", "SPOT" if asked.get("preemptible") else "STANDARD")
    spot = model == "SPOT"
    must_terminate = model != "STANDARD" or has_gpus or not machine.can_migrate
    return {
        "provisioningModel": model,
        "preemptible": spot,
        "automaticRestart": not spot,
        "onHostMaintenance": "TERMINATE" if must_terminate else "MIGRATE",
        **({"instanceTerminationAction": "STOP"} if spot else {}),
        **asked,
    }


def effective_scheduling(asked: Json, machine: MachineType, has_gpus: bool) -> Json:
    """Return the scheduling that a VM reads back with, or refuse a contradiction."""
    scheduling = usual_scheduling(asked, machine, has_gpus)
    model = scheduling["provisioningModel"]
    spot = model == "SPOT"
    usual = usual_scheduling({"provisioningModel": model}, machine, has_gpus)
    must_terminate = usual["onHostMaintenance"] == "TERMINATE"
    terminates = scheduling["onHostMaintenance"] == "TERMINATE"
    if scheduling["preemptible"] != spot:
        why = f"It contradicts the provisioning model {model}."
        raise invalid(f"{SCHEDULING}.preemptible", str(not spot).lower(), why)
    if spot and scheduling["automaticRestart"]:
        raise invalid(f"{SCHEDULING}.automaticRestart", "true", "A Spot VM cannot restart itself.")
    if must_terminate and not terminates:
        why = f"A {model} {machine.name} VM with these options does not support live migration."
        raise invalid(f"{SCHEDULING}.onHostMaintenance", "MIGRATE", why)
    if machine.family == "e2" and terminates and not spot:
        raise bad_request("e2 instances do not support onHostMaintenance=TERMINATE unless Spot.")
    _check_lifetime(scheduling, model)
    return scheduling


def _check_lifetime(scheduling: Json, model: str) -> None:
    limited = "maxRunDuration" in scheduling or "terminationTime" in scheduling
    action = scheduling.get("instanceTerminationAction")
    field = f"{SCHEDULING}.instanceTerminationAction"
    if action and model == "STANDARD" and not limited:
        raise invalid(field, action, "A STANDARD VM has one only with a limited run time.")
    if not action and (limited or model != "STANDARD"):
        raise invalid(field, "", f"It is required for this {model} VM.")
    if "maxRunDuration" in scheduling or model == "FLEX_START":
        allowed = FLEX_START_SECONDS if model == "FLEX_START" else RUN_SECONDS
        check_duration(
            scheduling.get("maxRunDuration", {}), allowed, f"{SCHEDULING}.maxRunDuration"
        )


def check_duration(duration: Json, allowed: range, field: str) -> None:
    seconds = int(duration.get("seconds", 0))
    if seconds not in allowed:
        raise invalid(field, seconds, f"Must be from {allowed[0]} to {allowed[-1]} seconds.")
