"""What we only read: templates, machine types, regions, subnetworks and reservations."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from more_itertools import sliced

from slurm_gcp.gce.client import Client
from slurm_gcp.model import tpu
from slurm_gcp.model.cloud import (
    FutureReservation,
    Json,
    MachineType,
    Quota,
    Region,
    Reservation,
    Template,
    last_segment,
)
from slurm_gcp.model.errors import CloudError, Forbidden, NotFound

log = logging.getLogger(__name__)

Value = TypeVar("Value")

_MACHINE_FIELDS = "name,guestCpus,memoryMb,accelerators,architecture,bundledLocalSsds"


class Catalog:
    """Each thing is asked for once, however many threads want it. A refusal is remembered too."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._locks: dict[Hashable, threading.Lock] = {}
        self._known: dict[Hashable, Any] = {}

    def forget(self) -> None:
        self._known.clear()

    def template(self, link: str) -> Template:
        if tpu.is_type_link(link):
            return Template(link, {"machineType": last_segment(link)})

        def fetch() -> Template:
            parts = _parts(link.replace("/global/", "/"))
            where: Json = {"project": parts["projects"], "instanceTemplate": last_segment(link)}
            if "regions" in parts:
                where["region"] = parts["regions"]
            method = "regionInstanceTemplates.get" if "region" in where else "instanceTemplates.get"
            answer = self._client.call(method, fields="properties", **where)
            return Template(link, answer.get("properties", {}))

        return self._once(link, fetch)

    def region(self, name: str) -> Region:
        def fetch() -> Region:
            answer = self._client.call("regions.get", region=name, fields="zones,quotas")
            zones = sorted(map(last_segment, answer.get("zones", ())))
            return Region(tuple(zones), _quotas(answer))

        return self._once(("region", name), fetch)

    def project_quotas(self) -> dict[str, Quota]:
        """Return the quotas that all regions share."""
        return self._once(
            "project", lambda: _quotas(self._client.call("projects.get", fields="quotas"))
        )

    def machine_type(self, zone: str, name: str) -> MachineType:
        """Raise NotFound if the zone does not offer it. A TPU's type gives one worker's size."""
        if kind := tpu.tpu_type(name):
            return MachineType(name, kind.vcpus, kind.memory_mb)

        def fetch() -> MachineType:
            return _machine(
                self._client.call(
                    "machineTypes.get", zone=zone, machineType=name, fields=_MACHINE_FIELDS
                )
            )

        return self._once(("machine", zone, name), fetch)

    def machine_type_in_any(self, zones: Sequence[str], name: str) -> MachineType:
        for zone in zones:
            try:
                return self.machine_type(zone, name)
            except NotFound:
                continue
        raise NotFound(f"machine type {name} is not offered in {', '.join(zones)}.")

    def machine_types(self, zone: str) -> list[MachineType]:
        def fetch() -> list[MachineType]:
            items = self._client.items("machineTypes.list", _MACHINE_FIELDS, zone=zone)
            return [_machine(item) for item in items]

        return self._once(("machines", zone), fetch)

    def reservation(self, name: str, zone: str, *, quiet: bool = False) -> Reservation:
        """Read a reservation in its owner's project. We may use one that we may not read."""

        def fetch() -> Reservation:
            parts = _parts(name)
            try:
                answer = self._client.call(
                    "reservations.get",
                    beta=True,  # for reservationMode
                    project=parts["projects"],
                    zone=zone,
                    reservation=parts["reservations"],
                )
            except Forbidden as error:
                level = logging.DEBUG if quiet else logging.WARNING
                log.log(
                    level,
                    "Cannot read reservation %s, so its size is unknown: %s",
                    name,
                    error,
                )
                return Reservation(name, readable=False)
            return _reservation(name, answer)

        return self._once((name, zone), fetch)

    def future_reservation(self, link: str) -> FutureReservation:
        def fetch() -> FutureReservation:
            parts = _parts(link)
            answer = self._client.call(
                "futureReservations.get",
                project=parts["projects"],
                zone=parts["zones"],
                futureReservation=last_segment(link),
            )
            return _future_reservation(link, answer)

        return self._once(link, fetch)

    def subnetwork(self, link: str) -> Json:
        parts = _parts(link)
        return self._client.call(
            "subnetworks.get",
            project=parts["projects"],
            region=parts["regions"],
            subnetwork=last_segment(link),
        )

    def granted(self, link: str, permissions: Sequence[str]) -> set[str]:
        """Return which of these permissions we hold on a global template or a subnetwork."""
        parts = _parts(link.replace("/global/", "/"))
        where: Json = {"project": parts["projects"], "resource": last_segment(link)}
        if "subnetworks" in parts:
            where["region"] = parts["regions"]
        resource = "subnetworks" if "subnetworks" in parts else "instanceTemplates"
        body = {"permissions": list(permissions)}
        answer = self._client.call(f"{resource}.testIamPermissions", body=body, **where)
        return set(answer.get("permissions", ()))

    def _once(self, key: Hashable, fetch: Callable[[], Value]) -> Value:
        with self._locks.setdefault(key, threading.Lock()):
            known = self._known.get(key)
            if known is None:
                try:
                    known = fetch()
                except CloudError as error:
                    known = error
                self._known[key] = known
        if isinstance(known, CloudError):
            raise known
        value: Value = known
        return value


def _parts(link: str) -> dict[str, str]:
    segments = f"projects/{link.partition('projects/')[2]}".split("/")
    return {pair[0]: pair[-1] for pair in sliced(segments, 2)}


def _quotas(answer: Json) -> dict[str, Quota]:
    return {
        quota["metric"]: Quota(quota.get("limit", 0), quota.get("usage", 0))
        for quota in answer.get("quotas", ())
    }


def _moment(text: str) -> float:
    return msgspec.convert(text, datetime).timestamp()


def _machine(answer: Json) -> MachineType:
    # TPU chips are listed in the same place.
    listed = () if tpu.chips_of(answer["name"]) else answer.get("accelerators", ())
    gpus: Json = next(iter(listed), {})
    return MachineType(
        name=answer["name"],
        vcpus=int(answer["guestCpus"]),
        memory_mb=int(answer["memoryMb"]),
        gpus=int(gpus.get("guestAcceleratorCount", 0)),
        gpu_model=gpus.get("guestAcceleratorType", ""),
        architecture="ARM64" if answer.get("architecture") == "ARM64" else "X86_64",
        local_ssds=int(answer.get("bundledLocalSsds", {}).get("partitionCount", 0)),
    )


def _reservation(name: str, answer: Json) -> Reservation:
    specific = answer.get("specificReservation")
    status = answer.get("status", "READY")
    counts = specific or {}
    # Zeros are left out of answers, so a degraded reservation with no assuredCount has no room.
    usable = counts.get("assuredCount", 0 if status == "DEGRADED" else counts.get("count", 0))
    return Reservation(
        name=name,
        policies=tuple(map(last_segment, answer.get("resourcePolicies", {}).values())),
        dense=answer.get("deploymentType") == "DENSE",
        calendar=answer.get("reservationMode") == "CALENDAR",
        status=status,
        machine_type=counts.get("instanceProperties", {}).get("machineType", ""),
        capacity=None if specific is None else int(usable),
        in_use=int(counts.get("inUseCount", 0)),
        # One that counts in accelerators is always named.
        specific=bool(answer.get("specificReservationRequired") or specific is None),
        ends=_moment(answer["deleteAtTime"]) if "deleteAtTime" in answer else None,
    )


def _future_reservation(link: str, answer: Json) -> FutureReservation:
    window, status = answer["timeWindow"], answer.get("status", {})
    start = _moment(window["startTime"])
    length = int(window.get("duration", {}).get("seconds", 0))
    made = [_parts(link) for link in status.get("autoCreatedReservations", ())]
    names = [f"projects/{parts['projects']}/reservations/{parts['reservations']}" for parts in made]
    return FutureReservation(
        name=last_segment(link),
        zone=_parts(link)["zones"],
        start=start,
        end=_moment(window["endTime"]) if "endTime" in window else start + length,
        calendar=answer.get("reservationMode") == "CALENDAR",
        status=status.get("procurementStatus", ""),
        reservation=names[0] if names else None,
    )
