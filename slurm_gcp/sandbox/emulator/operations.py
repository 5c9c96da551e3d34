"""Operations: how every change is accepted first and done afterwards."""

import time
from collections.abc import Callable
from typing import Any

from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import ApiError, operation_failure
from slurm_gcp.sandbox.emulator.wire import Json, Request, link, pacific_time, without_empty

WAIT_SECONDS = 120


class Operation:
    """A running operation in the zone or region `scope`, on the resource at `target`."""

    def __init__(self, cloud: Cloud, scope: str, verb: str, target: str, /, **fields: Any) -> None:
        self._cloud = cloud
        number, now = cloud.store.new_id(), time.time()
        prefix = "systemevent" if fields.get("user") == "system" else "operation"
        name = f"{prefix}-{int(now * 1000)}-{int(number):x}"
        self.path = f"{scope}/operations/{name}"
        began = pacific_time(now)
        self._accepted = {
            "kind": "compute#operation",
            "id": number,
            "name": name,
            **{key: link(scope) for key in ("zone", "region") if f"/{key}s/" in scope},
            "operationType": verb,
            "targetLink": link(target),
            "status": "RUNNING",
            "user": cloud.account,
            "progress": 0,
            "insertTime": began,
            "startTime": began,
            "selfLink": link(self.path),
            **without_empty(targetId=(cloud.store.find(target) or {}).get("id")),
            **fields,
        }
        cloud.store.put(self.path, self._accepted)

    @classmethod
    def accept(cls, cloud: Cloud, request: Request, target: str, /, **fields: Any) -> "Operation":
        """Start the operation that answers a request."""
        request_id = request.params.get("requestId")
        fields |= without_empty(clientOperationId=request_id)
        operation = cls(cloud, request.scope, request.method.rpartition(".")[2], target, **fields)
        if request_id:
            cloud.operations_by_request[request.project, request_id] = operation.path
        return operation

    def finish(self, *errors: ApiError, **fields: Any) -> None:
        if errors:
            fields |= operation_failure(*errors)
        ended = pacific_time(time.time())
        self._cloud.store.update(self.path, status="DONE", progress=100, endTime=ended, **fields)

    def finish_later(self, work: Callable[[], object], seconds: float | None = None) -> None:
        def conclude() -> None:
            try:
                work()
            except ApiError as error:
                self.finish(error)
            else:
                self.finish()

        usual = self._cloud.switches.operation_seconds
        self._cloud.clock.after(usual if seconds is None else seconds, conclude)

    def first_answer(self) -> Json:
        """By default unfinished even if the work took no time, so a client has to ask again."""
        status = self._cloud.switches.first_status
        if status == "DONE":
            return self._cloud.store.get(self.path)
        answer = self._accepted | {"status": status}
        if status == "PENDING":
            del answer["startTime"]
        return answer


def operate(cloud: Cloud, request: Request, target: str, work: Callable[[], object]) -> Json:
    operation = Operation.accept(cloud, request, target)
    operation.finish_later(work)
    return operation.first_answer()


def wait(cloud: Cloud, request: Request) -> Json:
    path = request.parent
    if not cloud.switches.wait_returns_early:
        cloud.clock.wait_for(lambda: cloud.store.get(path)["status"] == "DONE", WAIT_SECONDS)
    return cloud.store.get(path)
