"""Which function serves each method, and what every call has to pass first."""

import re
from collections.abc import Callable

from slurm_gcp.sandbox.emulator import (
    bulk,
    errors,
    faulty_hosts,
    groups,
    instances,
    lookups,
    named_members,
    operations,
    policies,
    reservations,
    resize_requests,
    single,
    templates,
)
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.listing import list_aggregated, list_resources
from slurm_gcp.sandbox.emulator.wire import Json, Request

# A regional method is served by the function of its zonal or global twin.
HANDLERS: dict[str, Callable[[Cloud, Request], Json]] = {
    "instances.bulkInsert": bulk.insert,
    "instances.insert": single.insert,
    "instances.get": instances.get,
    "instances.list": list_resources,
    "instances.aggregatedList": list_aggregated,
    "instances.delete": instances.delete,
    "instances.setLabels": instances.set_labels,
    "instances.setMetadata": instances.set_metadata,
    "instances.getSerialPortOutput": instances.get_serial_port_output,
    "instances.performMaintenance": instances.perform_maintenance,
    "instances.reportHostAsFaulty": faulty_hosts.report,
    "instances.testIamPermissions": lookups.held_permissions,
    "operations.get": lookups.get_stored,
    "operations.wait": operations.wait,
    "operations.list": list_resources,
    "globalOperations.aggregatedList": list_aggregated,
    "instanceTemplates.insert": templates.insert,
    "instanceTemplates.list": list_resources,
    "instanceTemplates.delete": templates.delete,
    "instanceTemplates.get": lookups.get_stored,
    "instanceTemplates.testIamPermissions": lookups.held_permissions,
    "machineTypes.get": lookups.get_machine_type,
    "machineTypes.list": lookups.list_machine_types,
    "globalOperations.get": lookups.get_stored,
    "globalOperations.wait": operations.wait,
    "images.get": lookups.get_image,
    "images.getFromFamily": lookups.get_image,
    "projects.get": lookups.get_project,
    "regions.get": lookups.get_region,
    "zones.get": lookups.get_zone,
    "zones.list": lookups.list_zones,
    "subnetworks.get": lookups.get_subnetwork,
    "subnetworks.testIamPermissions": lookups.held_permissions,
    "resourcePolicies.insert": policies.insert,
    "resourcePolicies.get": lookups.get_stored,
    "resourcePolicies.list": list_resources,
    "resourcePolicies.aggregatedList": list_aggregated,
    "resourcePolicies.delete": policies.delete,
    "reservations.get": reservations.get,
    "futureReservations.get": lookups.get_stored,
    "instanceGroupManagers.insert": groups.insert,
    "instanceGroupManagers.get": lookups.get_stored,
    "instanceGroupManagers.list": list_resources,
    "instanceGroupManagers.aggregatedList": list_aggregated,
    "instanceGroupManagers.patch": groups.patch,
    "instanceGroupManagers.delete": groups.delete,
    "instanceGroupManagers.createInstances": named_members.create_instances,
    "instanceGroupManagers.deleteInstances": groups.delete_instances,
    "instanceGroupManagers.listManagedInstances": groups.list_managed_instances,
    "instanceGroupManagerResizeRequests.insert": resize_requests.insert,
    "instanceGroupManagerResizeRequests.get": lookups.get_stored,
    "instanceGroupManagerResizeRequests.list": resize_requests.list_requests,
    "instanceGroupManagerResizeRequests.cancel": resize_requests.cancel,
    "instanceGroupManagerResizeRequests.delete": resize_requests.delete,
}
PERMISSION_VERBS = {
    "bulkInsert": "create",
    "insert": "create",
    "aggregatedList": "list",
    "wait": "get",
    "patch": "update",
    "reportHostAsFaulty": "update",
    "createInstances": "update",
    "deleteInstances": "update",
    "listManagedInstances": "get",
}
READS = re.compile(r"\.(get\w*|list\w*|aggregatedList|wait|testIamPermissions)$")
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def serve(cloud: Cloud, request: Request, operation_fails: bool) -> Json:
    handler = HANDLERS.get(_twin(request.method))
    if handler is None:
        raise errors.not_emulated(request.method)
    _check_scope(cloud, request)
    _check_place(cloud, request)
    if not request.method.endswith("testIamPermissions"):
        cloud.require(permission_for(request.method), request.path)
    if original := _original_operation(cloud, request):
        return cloud.store.get(original)
    if operation_fails:
        return _failing_operation(cloud, request)
    return handler(cloud, request)


def permission_for(method: str) -> str:
    """
    >>> permission_for("regionInstances.bulkInsert"), permission_for("zoneOperations.wait")
    ('compute.instances.create', 'compute.zoneOperations.get')
    """
    resource, _, verb = (method if "Operations" in method else _twin(method)).partition(".")
    if resource.endswith("ResizeRequests"):
        return f"compute.instanceGroupManagers.{'get' if verb in ('get', 'list') else 'update'}"
    return f"compute.{resource}.{PERMISSION_VERBS.get(verb, verb)}"


def _twin(method: str) -> str:
    return re.sub(r"^(?:region|zone)([A-Z])", lambda match: match[1].lower(), method)


def _check_scope(cloud: Cloud, request: Request) -> None:
    scope = cloud.switches.compute_scope
    if scope == "none" or (scope == "read-only" and not READS.search(request.method)):
        raise errors.insufficient_scopes()


def _check_place(cloud: Cloud, request: Request) -> None:
    if request.zone:
        if request.zone not in cloud.zones(request.region):
            raise errors.invalid("zone", request.zone, "Unknown zone.")
        if request.zone in cloud.unreachable:
            raise errors.backend_error()
    elif "region" in request.params and not cloud.zones(request.region):
        raise errors.invalid("region", request.region, "Unknown region.")


def _original_operation(cloud: Cloud, request: Request) -> str | None:
    request_id = request.params.get("requestId")
    if request_id is None:
        return None
    if not UUID.fullmatch(request_id) or not request_id.strip("0-"):
        raise errors.invalid("requestId", request_id, "Must be a UUID, and not all zeros.")
    if cloud.switches.repeated_request_runs_again:
        return None
    return cloud.operations_by_request.get((request.project, request_id))


def _failing_operation(cloud: Cloud, request: Request) -> Json:
    def fail() -> None:
        raise errors.backend_error()

    if request.method.endswith(".bulkInsert"):
        target, fields = f"projects/{request.project}", {"operationGroupId": cloud.store.new_id()}
    else:
        target, fields = request.path, {}
    operation = operations.Operation.accept(cloud, request, target, **fields)
    operation.finish_later(fail)
    return operation.first_answer()
