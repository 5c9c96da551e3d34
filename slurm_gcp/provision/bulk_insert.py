"""Ordinary VMs, made with bulk inserts and deleted one by one."""

import itertools
import logging
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import ClassVar

from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fan_out import side_by_side
from slurm_gcp.gce.client import back_off
from slurm_gcp.gce.errors import most_urgent
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, Json, Operation
from slurm_gcp.model.errors import (
    CloudError,
    NotFound,
    OutOfTime,
    Preempted,
    Throttled,
    Transient,
    Unexplained,
)
from slurm_gcp.model.history import Attempt
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy.launch_plan import MOST_VMS_A_CALL
from slurm_gcp.provision import provisional, requests, vms
from slurm_gcp.provision.provisioner import CreateResult
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

log = logging.getLogger(__name__)

# An operation that fails inside the cloud is tried this often before it counts as a failure.
_OPERATION_TRIES = 4
_LOOKS = 3
_WAITS_AT_ONCE = 8


class BulkInsert:
    name: ClassVar[str] = "bulk insert"
    most_vms_a_call: ClassVar[int] = MOST_VMS_A_CALL

    def __init__(self, site: Site) -> None:
        self._site = site

    def serves(self, nodeset: Nodeset, offering: Offering) -> bool:
        return True

    def api_calls(self, request: CreateRequest) -> list[Json]:
        body = requests.bulk_insert(request)
        return [{"method": "bulkInsert", "location": request.location, "body": body}]

    def create(self, request: CreateRequest) -> CreateResult:
        made: list[Instance] = []
        for tries in itertools.count(1):
            result = self._insert(request)
            made += result.made
            # The client has done the resending. A finished operation needs a new request.
            again = isinstance(result.error, Transient) and result.operation
            patient = tries < _OPERATION_TRIES or isinstance(result.error, Throttled)
            in_doubt = result.unsure or result.may_follow
            if in_doubt or not (again and patient) or not request.deadlines.left_to_launch():
                break
            log.info("%s: %s Trying again.", hostlist.fold(request.nodes), result.error)
            clock.sleep(back_off(tries))
            have = {vm.name for vm in made}
            request = replace(request, nodes=tuple(n for n in request.nodes if n not in have))
        if request.offering.alternatives:
            self._label_choices(request.offering, made)
        return replace(result, made=made)

    def _label_choices(self, offering: Offering, made: Collection[Instance]) -> None:
        for used, alike in offering.sort_out(made):
            labels = requests.choice_labels(used)
            for error in self._site.cloud.instances.add_labels(alike, labels)[:1]:
                log.warning("Some new %s VMs lack the label for their type: %s", used.kind, error)

    def _insert(self, request: CreateRequest) -> CreateResult:
        site, deadlines = self._site, request.deadlines
        operation, error, request_id = None, None, str(uuid.uuid4())
        try:
            with site.state.locks.insert_slot(deadlines.left_to_launch()):
                # The calls that we waited for may have shown how slow the cloud is today.
                if not deadlines.may_start():
                    raise OutOfTime
                started, now, left = clock.monotonic(), clock.now(), deadlines.wait_for_operation()
                hosts = hostlist.compress(request.nodes)
                attempt = Attempt(
                    request_id, site.invocation, request.location, hosts, None, now, now + left
                )
                site.state.attempts.put(attempt)
                body = requests.bulk_insert(request)
                operation = site.cloud.instances.bulk_insert(
                    request.location, body, request_id, deadlines.wait_for_answer()
                )
                site.state.attempts.put(attempt._replace(operation=operation.name))
                operation = site.cloud.operations.wait(operation, left)
                error = operation.error
                deadlines.inserts.add(clock.monotonic() - started, succeeded=error is None)
        except OutOfTime as raised:
            return CreateResult(error=raised)
        except CloudError as raised:
            error = raised
        result = self._outcome(request, operation, error)
        # An unanswered request may yet take effect, so sync keeps an eye on it.
        if operation.done if operation else not is_unanswered(error):
            site.state.attempts.finish([request_id])
        return replace(result, operation=operation.name if operation else "")

    def _outcome(
        self, request: CreateRequest, operation: Operation | None, error: CloudError | None
    ) -> CreateResult:
        if operation and not operation.done:
            return CreateResult(error=error, unsure=True)
        if operation and (reported := provisional.as_reported(self._site, request, operation)):
            return CreateResult(reported)
        found, unreachable = self._look(request, operation, error)
        # Only a Spot VM that was preempted as it started can have stopped so soon.
        stopped = [vm for vm in found if vm.stopped and error]
        made = [vm for vm in found if vm not in stopped] if stopped else found
        if len(made) == len(request.nodes):
            return CreateResult(made)
        if unreachable and operation and not error:
            return CreateResult(made, unreachable, unsure=True)
        if operation and not error and len(found) < operation.created:
            unseen = Transient("VMs that the cloud says it made cannot be found.")
            return CreateResult(made, unseen, may_follow=True)
        cause = self._cause(request, operation, error)
        if stopped and isinstance(cause, Preempted) and not cause.zone:
            cause.zone = stopped[0].zone
        may_follow = not operation and is_unanswered(error)
        return CreateResult(made, cause, may_follow=may_follow, stopped=stopped)

    def _look(
        self, request: CreateRequest, operation: Operation | None, error: CloudError | None
    ) -> tuple[list[Instance], CloudError | None]:
        """Ask which VMs exist: neither an error nor the lack of one can be trusted to say."""
        succeeded = operation is not None and error is None
        zones = (operation.zones if operation and succeeded else ()) or request.offering.zones
        found: dict[str, Instance] = {}
        for look in range(_LOOKS if succeeded else 1):
            # A read may lag behind a success.
            clock.sleep(back_off(look) if look else 0)
            missing = [node for node in request.nodes if node not in found]
            listing = vms.named(self._site, missing, zones)
            found |= {
                vm.name: vm
                for vm in listing.instances
                if vms.is_ours(self._site, vm) and vm.id not in request.old_ids
            }
            zones = request.offering.zones
            if operation and len(found) >= (operation.created or len(request.nodes)):
                break
        return list(found.values()), next(iter(listing.unreachable.values()), None)

    def _cause(
        self, request: CreateRequest, operation: Operation | None, error: CloudError | None
    ) -> CloudError:
        if operation and (error is None or isinstance(error, Unexplained)):
            zones = operation.zones or request.offering.zones
            with suppress(CloudError):
                if causes := self._site.cloud.operations.errors_by_instance(operation, zones):
                    return most_urgent(causes.values())
        return error or Unexplained("it made fewer VMs than were asked for.", code="SKIPPED")

    def list_requests(self, nodesets: Iterable[Nodeset]) -> list[CapacityRequest]:
        return []

    def cancel(self, request: CapacityRequest, wait: float | None) -> bool:
        return False

    def made(self, vm: Instance) -> bool:
        return True

    def delete(self, vms: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
        started = self._site.cloud.instances.delete(vms)
        failures = {
            key: answer for key, answer in started.items() if isinstance(answer, CloudError)
        }
        if wait is None:
            return failures
        deadline = clock.monotonic() + wait

        def failure(operation: Operation) -> CloudError | None:
            try:
                left = deadline - clock.monotonic()
                return self._site.cloud.operations.wait(operation, left).error
            except CloudError as error:
                return error

        running = {key: answer for key, answer in started.items() if isinstance(answer, Operation)}
        errors = zip(running, side_by_side(failure, running.values(), _WAITS_AT_ONCE), strict=True)
        return failures | {
            key: error for key, error in errors if error and not isinstance(error, NotFound)
        }


def is_unanswered(error: CloudError | None) -> bool:
    return isinstance(error, Transient) and not isinstance(error, Throttled)
