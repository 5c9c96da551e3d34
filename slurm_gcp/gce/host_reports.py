"""Reporting a VM's host as faulty, and following the report."""

from datetime import datetime

import msgspec

from slurm_gcp.gce import errors, operations
from slurm_gcp.gce.client import Client
from slurm_gcp.model.cloud import HostReport, Instance, Json
from slurm_gcp.model.errors import Transient

_FIELDS = "targetId,operationType,clientOperationId,status,endTime,error,httpErrorStatusCode"


class HostReports:
    def __init__(self, client: Client) -> None:
        self._client = client

    def send(self, vm: Instance, behavior: str, description: str, request_id: str) -> None:
        body = {
            "disruptionSchedule": "IMMEDIATE",
            "faultReasons": [{"behavior": behavior, "description": description}],
        }
        where: Json = {"zone": vm.zone, "instance": vm.name}
        # Its rate limit also means "no spare host", which seconds of waiting do not mend.
        answer = self._client.call(
            "instances.reportHostAsFaulty", within=0, body=body, requestId=request_id, **where
        )
        operations.accepted(answer)

    def of(self, vm: Instance) -> list[HostReport]:
        found = self._client.items(
            "zoneOperations.list", _FIELDS, zone=vm.zone, filter=f'targetId="{vm.id}"'
        )
        return [
            _parse(operation)
            for operation in found
            if operation.get("targetId") == vm.id
            if "reporthostasfaulty" in operation.get("operationType", "").lower()
        ]


def _parse(operation: Json) -> HostReport:
    request_id = operation.get("clientOperationId", "")
    if operation.get("status") != "DONE":
        return HostReport(request_id)
    try:
        ended = msgspec.convert(operation.get("endTime"), datetime)
    except msgspec.ValidationError as error:
        raise Transient(f"an operation's end cannot be read: {error}.") from error
    return HostReport(request_id, ended.timestamp(), errors.from_operation(operation))
