"""Reporting a VM's host as faulty."""

from slurm_gcp.sandbox.emulator import instances, lifecycle
from slurm_gcp.sandbox.emulator.cloud import Cloud, Vm
from slurm_gcp.sandbox.emulator.errors import ApiError, invalid
from slurm_gcp.sandbox.emulator.operations import Operation
from slurm_gcp.sandbox.emulator.wire import Json, Request, name_of

REPORTABLE = ("a3-highgpu-8g", "a3-megagpu-8g", "a3-ultragpu-8g", "a4-", "a4x-")


def report(cloud: Cloud, request: Request) -> Json:
    vm, switches = instances.addressed(cloud, request), cloud.switches
    if (schedule := request.body.get("disruptionSchedule")) != "IMMEDIATE":
        raise invalid("disruptionSchedule", schedule, "Only IMMEDIATE is allowed.")
    refusal = _refusal(cloud, vm, request.body)
    if refusal and not switches.report_errors_in_operation:
        raise refusal
    operation = Operation.accept(cloud, request, vm.path)
    if refusal:
        operation.finish(refusal)
        return operation.first_answer()

    def conclude() -> None:
        vm.being_reported = False
        if not cloud.exists(vm) or vm.deleting:
            raise ApiError(500, "internalError", "Internal error.", "INTERNAL_ERROR")
        cloud.reported.append({"name": vm.name, **request.body})
        if switches.status_after_report == "TERMINATED":
            lifecycle.stop(cloud, vm)
        elif switches.status_after_report == "RUNNING":
            cloud.store.update(vm.path, status="PROVISIONING")
            lifecycle.boot(cloud, vm)

    vm.being_reported = True
    lifecycle.shut_down(cloud, vm, "REPAIRING")
    operation.finish_later(conclude, switches.report_seconds)
    return operation.first_answer()


def _refusal(cloud: Cloud, vm: Vm, body: Json) -> ApiError | None:
    resource = cloud.store.get(vm.path)
    is_bound = resource["scheduling"]["provisioningModel"] == "RESERVATION_BOUND"
    is_reportable = name_of(resource["machineType"]).startswith(REPORTABLE)
    for code, applies in (
        ("FAULT_REASONS_EMPTY_SHOULD_BE_SPECIFIED", not body.get("faultReasons")),
        ("MACHINE_TYPE_NOT_SUPPORTED", not is_reportable),
        ("INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED", not is_bound),
        ("FAILED_WITH_UNEXPECTED_STATUS", vm.being_reported),
        ("INSTANCE_SHOULD_BE_RUNNING", resource["status"] != "RUNNING"),
    ):
        if applies:
            return ApiError(400, "badRequest", f"The host cannot be reported: {code}.", code)
    if cloud.switches.throttles_reports:
        return ApiError(403, "rateLimitExceeded", "Too many reports.", "RATE_LIMIT_EXCEEDED")
    return None
