"""The part of the emulator's surface that sets the scene."""

import time
from datetime import datetime
from typing import Any

from slurm_gcp.sandbox.emulator import groups, lifecycle, lookups, policies, reservations
from slurm_gcp.sandbox.emulator.blueprint import Blueprint, Site, gpus_of
from slurm_gcp.sandbox.emulator.capacity import Claim, take
from slurm_gcp.sandbox.emulator.catalogue import find_machine_type
from slurm_gcp.sandbox.emulator.checks import usual_scheduling
from slurm_gcp.sandbox.emulator.cloud import HOME_REGION, Cloud
from slurm_gcp.sandbox.emulator.discovery import parse_as
from slurm_gcp.sandbox.emulator.errors import backend_error
from slurm_gcp.sandbox.emulator.wire import (
    Json,
    Request,
    link,
    merge_patch,
    name_of,
    pacific_time,
    path_of,
    region_of,
    utc_time,
    without_empty,
)

Moment = float | datetime  # a float is seconds since the epoch
DEFAULT_MACHINE_TYPE = "c2-standard-8"
BOOT_DISK = {
    "boot": True,
    "autoDelete": True,
    "type": "PERSISTENT",
    "deviceName": "boot",
    # As gcloud makes it: with no diskType, each machine series uses its own default.
    "initializeParams": {
        "diskSizeGb": "50",
        "sourceImage": "projects/debian-cloud/global/images/family/debian-12",
    },
}


def epoch_seconds(moment: Moment) -> float:
    return moment.timestamp() if isinstance(moment, datetime) else moment


class Arranging:
    """Each `add_` method returns a link. Further keywords are fields, as the API names them."""

    _cloud: Cloud

    def set_zones(self, region: str, zones: list[str]) -> None:
        with self._cloud.clock.transaction():
            self._cloud.regions[region] = list(zones)

    def remove_machine_type(self, zone: str, name: str) -> None:
        with self._cloud.clock.transaction():
            self._cloud.missing_machine_types.add((zone, name))

    def add_template(
        self,
        name: str,
        machine_type: str = DEFAULT_MACHINE_TYPE,
        *,
        spot: bool = False,
        region: str | None = None,
        project: str | None = None,
        **properties: Any,
    ) -> str:
        project = project or self._cloud.project
        scope = f"regions/{region}" if region else "global"
        path = f"projects/{project}/{scope}/instanceTemplates/{name}"
        given = parse_as("InstanceProperties", properties)
        machine = find_machine_type(machine_type)
        if machine and machine.gpus:
            built_in = {"acceleratorType": machine.gpu_type, "acceleratorCount": machine.gpus}
            given.setdefault("guestAccelerators", [built_in])
        fields = {"properties": _with_defaults(project, machine_type, spot, given)}
        with self._cloud.clock.transaction():
            self._cloud.store.add(path, "instanceTemplate", fields)
        return link(path)

    def add_subnetwork(
        self, region: str = HOME_REGION, name: str = "default", project: str | None = None
    ) -> str:
        path = f"projects/{project or self._cloud.project}/regions/{region}/subnetworks/{name}"
        with self._cloud.clock.transaction():
            self._cloud.zones(region)
            lookups.add_subnetwork(self._cloud, path)
        return link(path)

    def add_instance(
        self,
        name: str,
        zone: str,
        *,
        labels: dict[str, str] | None = None,
        status: str = "RUNNING",
        age: float = 0,
        machine_type: str = DEFAULT_MACHINE_TYPE,
        spot: bool = False,
        **fields: Any,
    ) -> str:
        """Add a VM made `age` seconds ago. It uses quota, and is added even beyond it."""
        cloud = self._cloud
        machine = find_machine_type(machine_type)
        if machine is None:
            raise ValueError(f"The catalogue has no machine type {machine_type}")
        given = parse_as("Instance", fields | {"labels": labels or {}})
        properties = _with_defaults(cloud.project, machine_type, spot, given)
        gpus, model = gpus_of(machine, properties), properties["scheduling"]["provisioningModel"]
        made = pacific_time(time.time() - age)
        with cloud.clock.transaction():
            if f"{self._zone_path(zone, None)}/instances/{name}" in cloud.vms:
                raise ValueError(f"{zone} already has a VM named {name}")
            claims, policy = cloud.quotas.claims(zone, machine, gpus, model), None
            claims += cloud.quotas.attachment_claims(zone, machine, properties)
            for reference in given.pop("resourcePolicies", []):
                policy = policies.resolve(cloud, reference, cloud.project, region_of(zone))
                members = cloud.policies[policy].members
                claims.append(Claim(members, 1, backend_error, outlasts_stop=True))
            take(claims)
            site = Site(Blueprint(cloud.project, properties, machine, gpus, policy), zone, claims)
            own = without_empty(creationTimestamp=made, **given)
            own.pop("scheduling", None)
            vm = lifecycle.Factory(cloud, site).make(name, **own)
            lifecycle.end_creation(vm)
            if status == "RUNNING":
                lifecycle.boot(cloud, vm)
            elif status == "TERMINATED":
                lifecycle.stop(cloud, vm)
            cloud.store.update(vm.path, status=status, lastStartTimestamp=made)
        return link(vm.path)

    def add_policy(
        self, name: str, region: str = HOME_REGION, *, age: float = 0, **fields: Any
    ) -> str:
        """Add a resource policy: by default, compact placement."""
        path = f"projects/{self._cloud.project}/regions/{region}/resourcePolicies/{name}"
        policy = {"creationTimestamp": pacific_time(time.time() - age)}
        policy |= parse_as("ResourcePolicy", fields)
        compact = {"groupPlacementPolicy": {"collocation": "COLLOCATED"}}
        with self._cloud.clock.transaction():
            self._cloud.zones(region)
            base = {} if "workloadPolicy" in policy else compact
            policies.add(self._cloud, path, merge_patch(base, policy))
        return link(path)

    def add_group(self, name: str, location: str, template: str, **fields: Any) -> str:
        """Add an empty managed instance group, in a zone or a region."""
        cloud, scope = self._cloud, "region" if location in self._cloud.regions else "zone"
        body = parse_as("InstanceGroupManager", fields)
        body |= {"name": name, "instanceTemplate": template, "targetSize": 0}
        path = f"projects/{cloud.project}/{scope}s/{location}/instanceGroupManagers"
        params = {"project": cloud.project, scope: location}
        with cloud.clock.transaction():
            groups.insert(cloud, Request("instanceGroupManagers.insert", path, params, body, False))
        return link(f"{path}/{name}")

    def set_group_template(self, group: str, template: str) -> None:
        """Change what the group's future members are made from. Both are links."""
        cloud = self._cloud
        with cloud.clock.transaction():
            template = link(path_of(template, cloud.project))
            cloud.store.update(path_of(group, cloud.project), instanceTemplate=template)

    def add_reservation(
        self,
        name: str,
        zone: str,
        *,
        count: int,
        machine_type: str = DEFAULT_MACHINE_TYPE,
        project: str | None = None,
        policy: str | None = None,
        readable: bool = True,
        blocks: dict[str, list[str]] | None = None,
        status: str = "READY",
        **fields: Any,
    ) -> str:
        """Add a specific reservation, shared if `project` is another one.

        `policy` is the name of an attached placement policy, which is added if need be.
        `blocks` maps each block to its sub-blocks; without it, any may be named.
        """
        cloud = self._cloud
        reservation = _reservation(count, machine_type) | {"status": status}
        if policy:
            home = f"projects/{cloud.project}/regions/{region_of(zone)}/resourcePolicies"
            if f"{home}/{name_of(policy)}" not in cloud.policies:
                self.add_policy(name_of(policy), region_of(zone))
            reservation["resourcePolicies"] = {"policy": link(f"{home}/{name_of(policy)}")}
        if project not in (None, cloud.project):
            reservation["shareSettings"] = {"shareType": "SPECIFIC_PROJECTS"}
        reservation = merge_patch(reservation, parse_as("Reservation", fields))
        with cloud.clock.transaction():
            path = f"{self._zone_path(zone, project)}/reservations/{name}"
            reservations.add(cloud, path, reservation, readable, blocks)
        return link(path)

    def resize_reservation(self, name: str, count: int, *, assured: int | None = None) -> None:
        """With fewer VMs `assured` than `count`, the reservation is DEGRADED."""
        with self._cloud.clock.transaction():
            path = self._reservation_path(name)
            reservations.resize(self._cloud, path, count, count if assured is None else assured)

    def end_reservation(self, name: str) -> None:
        """Delete a reservation, and end the VMs that are bound to it."""
        with self._cloud.clock.transaction():
            _end_reservation(self._cloud, self._reservation_path(name))

    def add_future_reservation(
        self,
        name: str,
        zone: str,
        *,
        start: Moment,
        end: Moment,
        count: int,
        machine_type: str = DEFAULT_MACHINE_TYPE,
        project: str | None = None,
        **fields: Any,
    ) -> str:
        """From `start` to `end` there is a reservation: `reservationName`, or NAME-auto."""
        cloud, start, end = self._cloud, epoch_seconds(start), epoch_seconds(end)
        reservation = _reservation(count, machine_type) | {"deleteAtTime": utc_time(end)}
        future = {
            "timeWindow": {"startTime": utc_time(start), "endTime": utc_time(end)},
            "specificReservationRequired": True,
            "specificSkuProperties": {
                "totalCount": str(count),
                "instanceProperties": {"machineType": machine_type},
            },
            "status": {"procurementStatus": "APPROVED"},
        }
        merged = merge_patch(future, parse_as("FutureReservation", fields))
        inherited = ("deploymentType", "reservationMode", "specificReservationRequired")
        reservation |= {key: merged[key] for key in inherited if key in merged}

        def begin() -> None:
            reservations.add(cloud, made, reservation)
            status = {
                "procurementStatus": "FULFILLED",
                "fulfilledCount": str(count),
                "autoCreatedReservations": [link(made)],
            }
            cloud.store.update(path, status=status)
            cloud.clock.after(end - time.time(), lambda: _end_reservation(cloud, made))

        with cloud.clock.transaction():
            scope = self._zone_path(zone, project)
            path = f"{scope}/futureReservations/{name}"
            made = f"{scope}/reservations/{merged.get('reservationName', f'{name}-auto')}"
            cloud.store.add(path, "futureReservation", merged)
            if merged["status"]["procurementStatus"] == "APPROVED":
                cloud.clock.after(start - time.time(), begin)
        return link(path)

    def _zone_path(self, zone: str, project: str | None) -> str:
        if zone not in self._cloud.zones(region_of(zone)):
            raise ValueError(f"There is no zone {zone}; add it with set_zones")
        return f"projects/{project or self._cloud.project}/zones/{zone}"

    def _reservation_path(self, name: str) -> str:
        for path in self._cloud.reservations:
            if name_of(path) == name:
                return path
        raise LookupError(f"There is no reservation named {name}")


def _with_defaults(project: str, machine_type: str, spot: bool, given: Json) -> Json:
    """Fill properties in as a real template has them, scheduling included."""
    defaults = {
        "machineType": machine_type,
        "disks": [BOOT_DISK],
        "networkInterfaces": [{"network": link(path_of("global/networks/default", project))}],
        "scheduling": {"provisioningModel": "SPOT"} if spot else {},
    }
    properties: Json = merge_patch(defaults, given)
    if machine := find_machine_type(machine_type):
        asked = properties.get("scheduling", {})
        has_gpus = bool(gpus_of(machine, properties))
        properties["scheduling"] = usual_scheduling(asked, machine, has_gpus)
    return properties


def _reservation(count: int, machine_type: str) -> Json:
    specific = {"count": str(count), "instanceProperties": {"machineType": machine_type}}
    return {"specificReservation": specific}


def _end_reservation(cloud: Cloud, path: str) -> None:
    reservation = cloud.reservations.pop(path, None)
    if reservation is None:
        return
    cloud.store.remove(path)
    for vm in list(cloud.vms.values()):
        bound = cloud.store.get(vm.path)["scheduling"]["provisioningModel"] == "RESERVATION_BOUND"
        if bound and any(claim.pool is reservation.slots for claim in vm.claims):
            lifecycle.terminate(cloud, vm, "compute.instances.expired")
