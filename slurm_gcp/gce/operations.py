"""Long-running operations: waiting for them, and finding out why they failed."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec

from slurm_gcp import clock
from slurm_gcp.gce import errors
from slurm_gcp.gce.client import Client
from slurm_gcp.gce.methods import scoped
from slurm_gcp.model.cloud import Json, Operation, last_segment
from slurm_gcp.model.errors import CloudError, NotFound, Transient

log = logging.getLogger(__name__)

_OUTCOME_FIELDS = "name,zone,status,endTime,error,httpErrorStatusCode,httpErrorMessage"
_POLL_PAUSE = 1.0
# A new operation may not be found at first. After this many looks, its record has been deleted.
_LOOKS = 5
# A cause is only worth so long: the next zone or entry is waiting.
_SEARCH_SECONDS = 3


def parse(answer: Json) -> Operation:
    if "name" not in answer:
        raise Transient("the answer holds no operation.")
    scope = "zone" if "zone" in answer else "region"
    done = answer.get("status") == "DONE"
    tried = answer.get("instancesBulkInsertOperationMetadata", {}).get("perLocationStatus", {})
    return Operation(
        name=answer["name"],
        location=f"{scope}s/{last_segment(answer.get(scope, ''))}",
        done=done,
        error=errors.from_operation(answer) if done else None,
        group_id=answer.get("operationGroupId", ""),
        zones=tuple(last_segment(zone) for zone in tried),
        created=sum(int(status.get("createdVmCount", 0)) for status in tried.values()),
        user=answer.get("user", ""),
        inserted=answer.get("insertTime", ""),
        status=answer.get("status", ""),
        ended=_end_time(answer),
    )


def _end_time(answer: Json) -> float | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(answer.get("endTime"), datetime).timestamp()
    return None


def parsed(answer: Json | CloudError) -> Operation | CloudError:
    """Read one part of a batch."""
    try:
        return answer if isinstance(answer, CloudError) else parse(answer)
    except Transient as error:
        return error


def accepted(answer: Json) -> Operation:
    """Return the operation in a mutation's answer, or raise its error if it has failed already."""
    operation = parse(answer)
    if operation.error:
        raise operation.error
    return operation


def _inserts_since(bulk: Operation) -> str:
    """Filter on indexed fields. operationGroupId is not one: it scans the project's history."""
    terms = ['(operationType eq "insert")']
    # `eq` takes a regular expression, and a federated principal's name is not safe in one.
    if re.fullmatch(r"[\w.@-]+", bulk.user):
        terms.insert(0, f'(user eq "{bulk.user}")')
    with suppress(msgspec.ValidationError):
        since = msgspec.convert(bulk.inserted, datetime) - timedelta(seconds=1)
        moment = since.isoformat(timespec="milliseconds")
        terms.append(f'(creationTimestamp > "{moment}")')
    return " AND ".join(terms)


class Operations:
    def __init__(self, client: Client) -> None:
        self._client = client

    def wait(self, operation: Operation, within: float) -> Operation:
        """Return the operation once it is done, or raise Transient if that is not seen in time."""
        method, scope = scoped("zoneOperations.wait", "regionOperations.wait", operation.location)
        deadline, missed = clock.monotonic() + within, 0
        while not operation.done:
            asked = clock.monotonic()
            if asked >= deadline:
                raise Transient(f"operation {operation.name} did not finish in time.")
            try:
                within = deadline - asked
                operation = parse(
                    self._client.call(method, within=within, operation=operation.name, **scope)
                )
            except Transient as error:
                # A proxy may cut a long wait short. The operation goes on all the same.
                log.info("Still waiting for %s: %s", operation.name, error)
            except NotFound as error:
                # Callers would take a NotFound to be about what the operation works on.
                missed += 1
                if missed == _LOOKS:
                    raise Transient(f"the outcome is unknown: {error}") from error
            if not operation.done:
                # The server may answer at once without having waited.
                clock.sleep(max(0, asked + _POLL_PAUSE - clock.monotonic()))
        return operation

    def wait_for_all(self, started: Sequence[Operation], within: float) -> list[Operation]:
        """Return a zone's operations as they are when all are done, or when time is up.

        They end at about the same time, so only the last is waited for, and the rest are read.
        """
        known, deadline = {op.name: op for op in started}, clock.monotonic() + within
        while running := [operation for operation in known.values() if not operation.done]:
            *others, last = running
            try:
                known[last.name] = self.wait(last, deadline - clock.monotonic())
            except CloudError:
                break
            where = {"zone": last_segment(last.location), "fields": _OUTCOME_FIELDS}
            calls = {other.name: {"operation": other.name, **where} for other in others}
            for name, answer in self._client.batch("zoneOperations.get", calls).items():
                if isinstance(operation := parsed(answer), Operation):
                    known[name] = operation
        return list(known.values())

    def finish(self, answer: Json, within: float = 120) -> None:
        """Wait for the operation in a mutation's answer, and raise its error."""
        error = self.wait(parse(answer), within).error
        if error:
            raise error

    def is_running(self, location: str, name: str | None, request_id: str) -> bool | None:
        """Whether a request is still at work, or None if the cloud has not heard of it."""
        if name:
            method, scope = scoped("zoneOperations.get", "regionOperations.get", location)
            try:
                return not parse(self._client.call(method, operation=name, **scope)).done
            except NotFound:
                return False
        found = self._find(location, "clientOperationId", request_id, "status")
        return any(item.get("status") != "DONE" for item in found) if found else None

    def errors_by_instance(self, bulk: Operation, zones: Iterable[str]) -> dict[str, CloudError]:
        """Return why each VM of a bulk insert failed, as far as a few seconds' search shows."""
        found: dict[str, CloudError] = {}
        deadline = clock.monotonic() + _SEARCH_SECONDS
        for zone in zones:
            if (left := deadline - clock.monotonic()) > 0:
                inserts = self.inserts(bulk, zone, left)
                found |= {name: error for name, error in inserts.items() if error}
        return found

    def inserts(
        self, bulk: Operation, zone: str, within: float = _SEARCH_SECONDS
    ) -> dict[str, CloudError | None]:
        """Return how a bulk insert's operations for single VMs ended, by the VM's name."""
        found: dict[str, CloudError | None] = {}
        if not bulk.group_id:
            return found
        deadline = clock.monotonic() + within
        fields = "items(operationGroupId,targetLink,error,httpErrorStatusCode)"
        search: Json = {"zone": zone, "filter": _inserts_since(bulk), "fields": fields}
        for page in self._client.pages("zoneOperations.list", within=within, **search):
            found |= {
                last_segment(child.get("targetLink", "")): errors.from_operation(child)
                for child in page.get("items", ())
                if child.get("operationGroupId") == bulk.group_id
            }
            if clock.monotonic() > deadline:
                break
        return found

    def preempted(self, zone: str) -> set[str]:
        """Return the ids of the zone's VMs that were preempted. Names would not do: they recur."""
        found = self._find(
            f"zones/{zone}", "operationType", "compute.instances.preempted", "targetId"
        )
        return {str(item.get("targetId")) for item in found}

    def _find(self, location: str, key: str, value: str, fields: str) -> list[Json]:
        method, scope = scoped("zoneOperations.list", "regionOperations.list", location)
        found = self._client.items(method, f"{key},{fields}", filter=f'{key}="{value}"', **scope)
        return [item for item in found if item.get(key) == value]
