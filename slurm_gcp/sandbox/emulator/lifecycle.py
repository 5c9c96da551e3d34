"""A VM's life: made, booted, stopped, removed."""

import base64
import hashlib
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from slurm_gcp.sandbox.emulator.blueprint import Site
from slurm_gcp.sandbox.emulator.capacity import give_back
from slurm_gcp.sandbox.emulator.cloud import Cloud, Vm
from slurm_gcp.sandbox.emulator.operations import Operation
from slurm_gcp.sandbox.emulator.wire import Json, link, merge_patch, pacific_time

INPUT_ONLY = ("resourceManagerTags", "resourcePolicies", "initializeParams")
DENSE_FAMILIES = ("h4d", "a3", "a4", "a4x")
HOSTS_PER_SUBBLOCK = 22


class Factory:
    """Makes the VMs of one site, which share every value that does not tell them apart."""

    def __init__(self, cloud: Cloud, site: Site) -> None:
        self._cloud = cloud
        self._site = site
        blueprint = site.blueprint
        properties = blueprint.properties
        self._shared: Json = _readable(properties) | {
            "kind": "compute#instance",
            "creationTimestamp": pacific_time(time.time()),
            "status": "PROVISIONING",
            "zone": link(site.scope),
            "machineType": link(f"{site.scope}/machineTypes/{blueprint.machine.name}"),
            "labelFingerprint": fingerprint(properties.get("labels", {})),
            "disks": [_readable(disk) for disk in properties["disks"]],
            "deletionProtection": False,
        }
        if blueprint.policy:
            self._shared["resourcePolicies"] = [link(blueprint.policy)]
        if blueprint.gpus:
            self._shared["guestAccelerators"] = [
                {
                    "acceleratorType": link(f"{site.scope}/acceleratorTypes/{gpu}"),
                    "acceleratorCount": count,
                }
                for gpu, count in blueprint.gpus.items()
            ]
        self._made = 0

    def make(self, name: str, /, **fields: Any) -> Vm:
        """Make a VM whose claims have been taken already."""
        cloud, site = self._cloud, self._site
        vm = Vm(f"{site.scope}/instances/{name}", site.claims, after_creation=[])
        number = cloud.store.new_id()
        address = ".".join(map(str, (int(number) % 2**24).to_bytes(3, "big")))
        resource = self._shared | {
            "id": number,
            "name": name,
            "selfLink": link(vm.path),
            "networkInterfaces": [
                interface | {"name": f"nic{index}", "networkIP": f"10.{address}"}
                for index, interface in enumerate(self._shared["networkInterfaces"])
            ],
            "resourceStatus": self._whereabouts(number),
            **fields,
        }
        cloud.vms[vm.path] = vm
        cloud.store.put(vm.path, resource)
        if site.blueprint.policy:
            cloud.policies[site.blueprint.policy].zone = site.zone
        self._made += 1
        return vm

    def _whereabouts(self, host: str) -> Json:
        site, blueprint = self._site, self._site.blueprint
        status: Json = {}
        if site.reservation:
            status["reservationConsumptionInfo"] = {"consumedReservation": link(site.reservation)}
        if blueprint.policy or blueprint.machine.family in DENSE_FAMILIES:
            pinned = blueprint.reservation.groupdict() if blueprint.reservation else {}
            block = f"{site.zone} {pinned.get('block') or blueprint.policy}"
            subblock = f"{block} {pinned.get('subblock') or self._made // HOSTS_PER_SUBBLOCK}"
            places = {"block": block, "subblock": subblock, "host": host}
            ids = {level: _digest(place).hex() for level, place in places.items()}
            status["physicalHost"] = "/" + "/".join(ids.values())
            status["physicalHostTopology"] = {"cluster": f"{site.zone}-cluster", **ids}
        return status


def boot(cloud: Cloud, vm: Vm) -> None:
    if not cloud.exists(vm) or cloud.store.get(vm.path)["status"] != "PROVISIONING":
        return
    now = pacific_time(time.time())
    resource = cloud.store.update(vm.path, status="RUNNING", lastStartTimestamp=now)

    def finish_booting() -> None:
        if cloud.exists(vm) and vm.powered_on:
            vm.booted = True
            _tell(cloud, cloud.on_start, cloud.store.get(vm.path))

    vm.powered_on = True
    cloud.clock.after(cloud.switches.boot_seconds, finish_booting)
    if (lifetime := _lifetime(resource["scheduling"])) is not None:
        ends = {"terminationTimestamp": pacific_time(time.time() + lifetime)}
        patch(cloud, vm, {"resourceStatus": {"scheduling": ends}})
        cloud.clock.after(lifetime, lambda: terminate(cloud, vm, "compute.instances.expired"))


def _lifetime(scheduling: Json) -> float | None:
    if moment := scheduling.get("terminationTime"):
        return max(0, msgspec.convert(moment, datetime).timestamp() - time.time())
    duration = scheduling.get("maxRunDuration")
    return int(duration["seconds"]) if duration else None


def end_creation(vm: Vm) -> None:
    waiting, vm.after_creation = vm.after_creation, None
    for action in waiting or ():
        action()


def shut_down(cloud: Cloud, vm: Vm, status: str) -> None:
    resource = cloud.store.update(vm.path, status=status)
    vm.powered_on = False
    if vm.booted:
        vm.booted = False
        _tell(cloud, cloud.on_stop, resource)


def stop(cloud: Cloud, vm: Vm) -> None:
    cloud.store.update(vm.path, lastStopTimestamp=pacific_time(time.time()))
    shut_down(cloud, vm, "TERMINATED")
    give_back([claim for claim in vm.claims if not claim.outlasts_stop])
    vm.claims = [claim for claim in vm.claims if claim.outlasts_stop]


def remove(cloud: Cloud, vm: Vm) -> None:
    shut_down(cloud, vm, "STOPPING")
    give_back(vm.claims)
    cloud.store.remove(vm.path)
    del cloud.vms[vm.path]


def delete(cloud: Cloud, vm: Vm) -> None:
    """Remove a VM because of a client's request, and record that."""
    if cloud.exists(vm):
        cloud.deleted.append(cloud.store.get(vm.path))
        remove(cloud, vm)


def terminate(cloud: Cloud, vm: Vm, event: str) -> None:
    """End a VM on Google's initiative, in the way that its scheduling asks for."""
    if not cloud.exists(vm):
        return
    scope = vm.path.rsplit("/", 2)[0]
    Operation(cloud, scope, event, vm.path, user="system").finish()
    action = cloud.store.get(vm.path)["scheduling"].get("instanceTerminationAction")
    (remove if action == "DELETE" else stop)(cloud, vm)


def patch(cloud: Cloud, vm: Vm, change: Json) -> None:
    cloud.store.put(vm.path, merge_patch(cloud.store.get(vm.path), change))


def fingerprint(labels: dict[str, str]) -> str:
    return base64.urlsafe_b64encode(_digest(repr(sorted(labels.items())))).decode()


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()


def _readable(fields: Json) -> Json:
    return {k: v for k, v in fields.items() if k not in INPUT_ONLY and v not in (None, [], {})}


def _tell(cloud: Cloud, listener: Callable[[Json], object] | None, resource: Json) -> None:
    if listener:
        cloud.clock.outside_lock(lambda: listener(dict(resource)))
