"""Reservations, and what a VM must be like to use one."""

import re

from slurm_gcp.sandbox.emulator.capacity import Claim, Pool
from slurm_gcp.sandbox.emulator.cloud import Cloud, Reservation
from slurm_gcp.sandbox.emulator.errors import backend_error, condition_not_met, forbidden, invalid
from slurm_gcp.sandbox.emulator.wire import Json, Request, merge_patch, name_of

FIELD = "resource.reservationAffinity"
KEY = re.compile(r"compute\.[\w.-]+/reservation-name")
VALUE = re.compile(
    r"(?:projects/(?P<owner>[^/]+)/reservations/)?(?P<name>[^/]+)"
    r"(?:/reservationBlocks/(?P<block>[^/]+)(?:/reservationSubBlocks/(?P<subblock>[^/]+))?)?"
)


def add(
    cloud: Cloud,
    path: str,
    fields: Json,
    readable: bool = True,
    blocks: dict[str, list[str]] | None = None,
) -> Json:
    specific = fields["specificReservation"]
    usable = specific.get("assuredCount", specific["count"])
    cloud.reservations[path] = Reservation(Pool(int(usable)), readable, blocks)
    defaults = {"status": "READY", "specificReservationRequired": True}
    return cloud.store.add(path, "reservation", defaults | fields)


def resize(cloud: Cloud, path: str, count: int, assured: int) -> None:
    cloud.reservations[path].slots.limit = assured
    change = {
        "status": "DEGRADED" if assured < count else "READY",
        "specificReservation": {"count": str(count)},
    }
    cloud.store.put(path, merge_patch(cloud.store.get(path), change))


def get(cloud: Cloud, request: Request) -> Json:
    resource, reservation = cloud.store.get(request.path), cloud.reservations[request.path]
    if not reservation.readable:
        raise forbidden("compute.reservations.get", request.path)
    slots = reservation.slots
    usage = {"inUseCount": str(slots.used), "assuredCount": str(slots.limit)}
    return resource | {"specificReservation": resource["specificReservation"] | usage}


def target(properties: Json) -> re.Match[str] | None:
    """The reservation that these instance properties name, if any."""
    affinity = properties.get("reservationAffinity", {})
    kind, values = affinity.get("consumeReservationType", ""), affinity.get("values", [])
    if not kind.startswith("SPECIFIC"):
        if values or affinity.get("key"):
            raise invalid(FIELD, kind, "Only a specific reservation takes a key and values.")
        return None
    if not KEY.fullmatch(affinity.get("key", "")):
        why = "Must be compute.googleapis.com/reservation-name."
        raise invalid(f"{FIELD}.key", affinity.get("key", ""), why)
    match = VALUE.fullmatch(values[0]) if len(values) == 1 else None
    if not match:
        why = "Give one reservation, as NAME or projects/PROJECT/reservations/NAME."
        raise invalid(f"{FIELD}.values", values, why)
    return match


def resolve(cloud: Cloud, named: re.Match[str], project: str, zone: str) -> str:
    path = f"projects/{named['owner'] or project}/zones/{zone}/reservations/{named['name']}"
    if path not in cloud.reservations:
        raise invalid(FIELD, named[0], f"Specified reservation {named['name']} does not exist.")
    blocks = cloud.reservations[path].blocks
    if blocks is not None and named["block"]:
        subblocks = blocks.get(named["block"])
        if subblocks is None or named["subblock"] not in (None, *subblocks):
            raise invalid(FIELD, named[0], "Specified reservation block does not exist.")
    return path


def claim(cloud: Cloud, path: str, properties: Json, policy: str | None) -> Claim:
    """A slot for one VM, if the reservation suits it."""
    resource, name = cloud.store.get(path), name_of(path)
    if resource["status"] not in ("READY", "DEGRADED"):
        raise condition_not_met(f"Using {name} requires reservation to be in READY state.")
    if not resource["specificReservationRequired"]:
        raise invalid(FIELD, name, f"Reservation {name} is not specific, and cannot be named.")
    if difference := _difference(resource, properties, policy):
        why = f"No available resources in specified reservations: the {difference} differs."
        raise invalid(FIELD, name, why)
    full = f"Specified reservation {name} does not have available resources for the request."
    return Claim(cloud.reservations[path].slots, 1, lambda: condition_not_met(full))


def automatic(cloud: Cloud, zone: str, properties: Json, policy: str | None) -> dict[str, Claim]:
    """A slot in each reservation that a VM uses without naming it, of those that have one."""
    if properties.get("reservationAffinity", {}).get("consumeReservationType") == "NO_RESERVATION":
        return {}
    return {
        path: Claim(reservation.slots, 1, backend_error)
        for path, reservation in cloud.reservations.items()
        if f"/zones/{zone}/" in path
        and not (resource := cloud.store.get(path))["specificReservationRequired"]
        and reservation.slots.used < reservation.slots.limit
        and not _difference(resource, properties, policy)
    }


def _difference(reservation: Json, properties: Json, policy: str | None) -> str | None:
    reserved = reservation["specificReservation"]["instanceProperties"]
    attached = [name_of(link) for link in reservation.get("resourcePolicies", {}).values()]
    given = [name_of(policy)] if policy else []
    dense = reservation.get("deploymentType") == "DENSE"
    calendar = reservation.get("reservationMode") == "CALENDAR"
    models = ["STANDARD"] * (not calendar) + ["RESERVATION_BOUND"] * (dense or calendar)
    agreements = {
        "machine type": reserved["machineType"] == properties["machineType"],
        "CPU platform": reserved.get("minCpuPlatform") in (None, properties.get("minCpuPlatform")),
        "placement policy": given == attached or (dense and not attached),
        "provisioning model": properties["scheduling"]["provisioningModel"] in models,
    }
    return next((aspect for aspect, agrees in agreements.items() if not agrees), None)
