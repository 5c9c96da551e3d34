"""Ordinary VMs, with an insert each, for a resume that has many small jobs with their own labels.

A bulk insert gives all its VMs the same labels, and only ten run at once. Single inserts are zonal,
and have no minimum count: the launch deletes the VMs of a job that got only some.
"""

import threading
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from typing import ClassVar

from more_itertools import chunked
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.fan_out import side_by_side
from slurm_gcp.gce.errors import most_urgent
from slurm_gcp.model.cloud import Json, Operation
from slurm_gcp.model.errors import CloudError, OutOfTime, Preempted, Transient, Unexplained
from slurm_gcp.model.history import Attempt
from slurm_gcp.provision import requests
from slurm_gcp.provision.bulk_insert import BulkInsert, is_unanswered
from slurm_gcp.provision.provisioner import CreateResult
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.slurm import hostlist

# Google allows a project 500 running operations of a kind in a region.
_VMS_A_BATCH, _BATCHES_AT_ONCE = 100, 5


class SingleInsert(BulkInsert):
    """Its VMs are found and deleted as a bulk insert's are."""

    name: ClassVar[str] = "single insert"

    def api_calls(self, request: CreateRequest) -> list[Json]:
        bodies = requests.single_inserts(request, self._site.config.project)
        return [{"method": "insert", "location": request.location, "body": body} for body in bodies]

    def _insert(self, request: CreateRequest) -> CreateResult:
        refused = threading.Event()

        def send(nodes: list[str]) -> list[Operation | CloudError]:
            # What has run out for one batch would only cost the next its time.
            answers = [] if refused.is_set() else self._send(replace(request, nodes=tuple(nodes)))
            if all(isinstance(answer, CloudError) or answer.error for answer in answers):
                refused.set()
            return answers

        batches = list(chunked(request.nodes, _VMS_A_BATCH))
        answers = [a for some in side_by_side(send, batches, _BATCHES_AT_ONCE) for a in some]
        return self._sum_up(request, answers)

    def _send(self, request: CreateRequest) -> list[Operation | CloudError]:
        site, deadlines, zone = self._site, request.deadlines, request.offering.zones[0]
        inserts = requests.single_inserts(request, site.config.project)
        bodies = {str(uuid.uuid4()): body for body in inserts}
        with ExitStack() as held:
            try:
                held.enter_context(
                    site.state.locks.single_inserts(len(bodies), deadlines.left_to_launch())
                )
            except OutOfTime as error:
                return [error]
            if not deadlines.may_start():
                return [OutOfTime()]
            began, now, left = clock.monotonic(), clock.now(), deadlines.wait_for_operation()
            # Should we be killed, sync learns from the last insert whether the batch is over.
            last, hosts = [*bodies][-1], hostlist.compress(request.nodes)
            site.state.attempts.put(
                Attempt(last, site.invocation, request.location, hosts, None, now, now + left)
            )
            answers = site.cloud.instances.insert(zone, bodies, deadlines.wait_for_answer())
            started = [answers[key] for key in bodies]
            ended = site.cloud.operations.wait_for_all(
                [answer for answer in started if isinstance(answer, Operation)], left
            )
        errors = [answer for answer in started if isinstance(answer, CloudError)]
        succeeded = not errors and all(op.done and not op.error for op in ended)
        deadlines.inserts.add(clock.monotonic() - began, succeeded=succeeded)
        if all(operation.done for operation in ended) and not any(map(is_unanswered, errors)):
            site.state.attempts.finish([last])
        return [*ended, *errors]

    def _sum_up(
        self, request: CreateRequest, answers: Sequence[Operation | CloudError]
    ) -> CreateResult:
        """Judge the inserts as the one operation that a bulk insert would have been."""
        operations = [answer for answer in answers if isinstance(answer, Operation)]
        refusals = [answer for answer in answers if isinstance(answer, CloudError)]
        if lost := next(filter(is_unanswered, refusals), None):
            return self._outcome(request, None, lost)
        errors = [*refusals, *(operation.error for operation in operations if operation.error)]
        error = most_urgent(errors) if errors else None
        if not operations:
            return self._outcome(request, None, error)
        whole = Operation(
            operations[-1].name,
            request.location,
            done=all(operation.done for operation in operations),
            zones=request.offering.zones,
            created=sum(operation.done and not operation.error for operation in operations),
            ended=max(operation.ended or 0 for operation in operations),
        )
        if not whole.done:
            error = Transient("some of the inserts did not finish in time.")
        # Where some succeeded, their VMs are looked for as patiently as after any success.
        in_part = whole.done and whole.created and not isinstance(error, Preempted)
        result = self._outcome(request, whole, None if in_part else error)
        cause = error if error and isinstance(result.error, Unexplained) else result.error
        return replace(result, error=cause, operation=whole.name)
