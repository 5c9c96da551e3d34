"""Calls on one instance."""

from slurm_gcp.sandbox.emulator import lifecycle
from slurm_gcp.sandbox.emulator.checks import check_labels, check_metadata
from slurm_gcp.sandbox.emulator.cloud import Cloud, Vm
from slurm_gcp.sandbox.emulator.errors import (
    ApiError,
    bad_request,
    condition_not_met,
    invalid,
    not_found,
    not_ready,
)
from slurm_gcp.sandbox.emulator.operations import Operation, operate
from slurm_gcp.sandbox.emulator.wire import Json, Request, link, without_empty

CONSOLE_BYTES_KEPT = 2**20


def get(cloud: Cloud, request: Request) -> Json:
    return cloud.store.get(addressed(cloud, request).path)


def delete(cloud: Cloud, request: Request) -> Json:
    vm, switches = addressed(cloud, request), cloud.switches
    if cloud.store.get(vm.path)["deletionProtection"]:
        message = "Resource cannot be deleted if it's protected against deletion."
        raise ApiError(400, "invalidResourceUsage", message)
    if vm.deleting and switches.refuses_second_delete:
        raise not_ready(vm.path)
    if vm.after_creation is not None and switches.refuses_delete_during_creation:
        raise not_ready(vm.path)
    operation = Operation.accept(cloud, request, vm.path)
    vm.deleting = True

    def begin() -> None:
        if cloud.exists(vm):
            lifecycle.shut_down(cloud, vm, "STOPPING")
        operation.finish_later(lambda: lifecycle.delete(cloud, vm), switches.delete_seconds)

    if vm.after_creation is None:
        begin()
    else:
        vm.after_creation.append(begin)
    return operation.first_answer()


def set_labels(cloud: Cloud, request: Request) -> Json:
    vm, labels = addressed(cloud, request), request.body.get("labels", {})
    check_labels(labels)
    resource = cloud.store.get(vm.path)
    if request.body.get("labelFingerprint") != resource["labelFingerprint"]:
        raise condition_not_met("Labels fingerprint either invalid or resource labels have changed")
    rest = {key: value for key, value in resource.items() if key != "labels"}
    change = without_empty(labels=labels, labelFingerprint=lifecycle.fingerprint(labels))
    cloud.store.put(vm.path, rest | change)
    return operate(cloud, request, vm.path, lambda: None)


def set_metadata(cloud: Cloud, request: Request) -> Json:
    vm, items = addressed(cloud, request), request.body.get("items", [])
    check_metadata(items)
    resource = cloud.store.get(vm.path)
    if request.body.get("fingerprint") != resource.get("metadata", {}).get("fingerprint"):
        raise condition_not_met("Supplied fingerprint does not match current metadata fingerprint.")
    values = {item["key"]: item.get("value", "") for item in items}
    metadata = without_empty(items=items, fingerprint=lifecycle.fingerprint(values))
    cloud.store.put(vm.path, resource | {"metadata": metadata})
    return operate(cloud, request, vm.path, lambda: None)


def get_serial_port_output(cloud: Cloud, request: Request) -> Json:
    vm, port = addressed(cloud, request), int(request.params.get("port", 1))
    if port not in range(1, 5):
        raise invalid("port", port, "Must be from 1 to 4.")
    if cloud.store.get(vm.path)["status"] != "RUNNING":
        raise not_ready(vm.path)
    console = vm.console if port == 1 else b""
    asked = int(request.params.get("start", 0))
    start = len(console) + asked if asked < 0 else min(asked, len(console))
    start = max(start, len(console) - CONSOLE_BYTES_KEPT, 0)
    return {
        "kind": "compute#serialPortOutput",
        "contents": console[start:].decode(errors="replace"),
        "start": str(start),
        "next": str(len(console)),
        "selfLink": link(request.path),
    }


def perform_maintenance(cloud: Cloud, request: Request) -> Json:
    vm = addressed(cloud, request)
    upcoming = cloud.store.get(vm.path)["resourceStatus"].get("upcomingMaintenance", {})
    if not upcoming.get("canReschedule") or upcoming.get("maintenanceStatus") != "PENDING":
        raise bad_request("There is no reschedulable upcoming maintenance.")
    begun = {"maintenanceStatus": "ONGOING", "canReschedule": False}
    lifecycle.patch(cloud, vm, {"resourceStatus": {"upcomingMaintenance": begun}})
    return operate(cloud, request, vm.path, lambda: None)


def addressed(cloud: Cloud, request: Request) -> Vm:
    """The VM that a request names, by name or by id."""
    collection, name = f"{request.scope}/instances", request.params["instance"]
    if name.isdigit():
        name = next(iter(cloud.store.collections[collection].having("id", name)), name)
    path = f"{collection}/{name}"
    if path not in cloud.vms:
        raise not_found(path)
    return cloud.vms[path]
