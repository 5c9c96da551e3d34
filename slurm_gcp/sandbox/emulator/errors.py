"""Refusals, each of which can be told as an HTTP answer or inside an operation."""

from http import HTTPStatus

from slurm_gcp.sandbox.emulator.wire import Json, without_empty


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        reason: str,
        message: str,
        code: str = "UNSUPPORTED_OPERATION",
        detail: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.message = message
        self.code = code
        self.detail = detail

    def as_answer(self) -> Json:
        limited = self.reason in ("rateLimitExceeded", "quotaExceeded")
        entry = {
            "domain": "usageLimits" if limited else "global",
            "reason": self.reason,
            "message": self.message,
        }
        return {"error": {"code": self.status, "message": self.message, "errors": [entry]}}

    def as_entry(self) -> Json:
        details = [self.detail] if self.detail else []
        return without_empty(code=self.code, message=self.message, errorDetails=details)


def operation_failure(*errors: ApiError) -> Json:
    """The fields that make a finished operation a failed one."""
    status = HTTPStatus(errors[0].status)
    return {
        "httpErrorStatusCode": status.value,
        "httpErrorMessage": status.phrase.upper(),
        "error": {"errors": [error.as_entry() for error in errors]},
    }


def invalid(field: str, value: object, why: str) -> ApiError:
    message = f"Invalid value for field '{field}': '{value}'. {why}"
    return ApiError(400, "invalid", message, "INVALID_FIELD_VALUE")


def bad_request(message: str) -> ApiError:
    return ApiError(400, "badRequest", message)


def not_emulated(what: str) -> ApiError:
    # Not a 501, which a client would take for a passing fault and retry.
    return ApiError(400, "notEmulated", f"The emulator does not implement {what}.")


def not_found(path: str) -> ApiError:
    return ApiError(404, "notFound", f"The resource '{path}' was not found", "RESOURCE_NOT_FOUND")


def already_exists(path: str) -> ApiError:
    message = f"The resource '{path}' already exists"
    return ApiError(409, "alreadyExists", message, "RESOURCE_ALREADY_EXISTS")


def not_ready(path: str) -> ApiError:
    message = f"The resource '{path}' is not ready"
    return ApiError(400, "resourceNotReady", message, "RESOURCE_NOT_READY")


def in_use(path: str, user: str) -> ApiError:
    message = f"The resource '{path}' is already being used by '{user}'"
    code = "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"
    return ApiError(400, "resourceInUseByAnotherResource", message, code)


def condition_not_met(message: str) -> ApiError:
    return ApiError(412, "conditionNotMet", message, "CONDITION_NOT_MET")


def forbidden(permission: str, path: str) -> ApiError:
    message = f"Required '{permission}' permission for '{path}'"
    return ApiError(403, "forbidden", message, "PERMISSIONS_ERROR")


def insufficient_scopes() -> ApiError:
    return ApiError(
        403, "insufficientPermissions", "Request had insufficient authentication scopes."
    )


def preempted_at_start() -> ApiError:
    return bad_request("Instance failed to start due to preemption.")


def rate_limited() -> ApiError:
    return ApiError(403, "rateLimitExceeded", "Rate Limit Exceeded", "RATE_LIMIT_EXCEEDED")


def backend_error() -> ApiError:
    return ApiError(503, "backendError", "Internal error. Please try again.", "INTERNAL_ERROR")


def min_count_not_reached(minimum: int) -> ApiError:
    message = f"Requested minimum count of {minimum} VMs could not be created."
    return ApiError(503, "insufficientCapacity", message, "VM_MIN_COUNT_NOT_REACHED")


def stockout(project: str, zone: str, machine_type: str) -> ApiError:
    message = (
        f"The zone 'projects/{project}/zones/{zone}' does not have enough resources available "
        "to fulfill the request.  '(resource type:compute)'."
    )
    info = {
        "reason": "resource_availability",
        "domain": "compute.googleapis.com",
        "metadatas": {"zone": zone, "vmType": machine_type, "attachment": ""},
    }
    code = "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"
    return ApiError(503, "insufficientCapacity", message, code, {"errorInfo": info})


def quota_exceeded(metric: str, limit: float, dimensions: dict[str, str]) -> ApiError:
    scope = next((scope for scope in ("zone", "region") if scope in dimensions), None)
    where = f"in {scope} {dimensions[scope]}" if scope else "globally"
    message = f"Quota '{metric}' exceeded.  Limit: {limit:.1f} {where}."
    info = {
        "metricName": f"compute.googleapis.com/{metric.lower()}",
        "limitName": f"{metric.replace('_', '-')}-per-project" + (f"-{scope}" if scope else ""),
        "limit": limit,
        "dimensions": dimensions,
    }
    return ApiError(403, "quotaExceeded", message, "QUOTA_EXCEEDED", {"quotaInfo": info})
