"""TPUs of the TPU API. Each is made and deleted whole, and is named after its first node."""

import itertools
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import ClassVar

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fan_out import side_by_side
from slurm_gcp.gce.client import back_off
from slurm_gcp.model import labels
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, Json, last_segment, region_of
from slurm_gcp.model.errors import (
    AlreadyExists,
    CloudError,
    OutOfTime,
    Preempted,
    Transient,
    Unexplained,
)
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import slices
from slurm_gcp.provision import tpu_workers, vms
from slurm_gcp.provision.bulk_insert import is_unanswered
from slurm_gcp.provision.provisioner import CreateResult, combined
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.provision.tpu_request import tpu_body
from slurm_gcp.site import Site

_CALLS_AT_ONCE = 16
_DELETE_TRIES = 4
_POLL_SECONDS = 3


class TpuApi:
    name: ClassVar[str] = "TPU API"
    # `create` makes a call for each TPU, so the caller need not cut the nodes up.
    most_vms_a_call: ClassVar[int] = 1_000_000

    def __init__(self, site: Site) -> None:
        self._site = site
        self._tpus = site.cloud.tpus

    def serves(self, nodeset: Nodeset, offering: Offering) -> bool:
        return nodeset.is_tpu

    def api_calls(self, request: CreateRequest) -> list[Json]:
        return [
            {
                "method": "tpu.nodes.create",
                "location": one.location,
                "name": one.nodes[0],
                "body": tpu_body(self._site.config, one),
            }
            for one in _by_tpu(request)
        ]

    def create(self, request: CreateRequest) -> CreateResult:
        tpu_workers.remember_zones(self._site, request.offering.zones)
        return combined(side_by_side(self._create_one, _by_tpu(request), _CALLS_AT_ONCE))

    def _create_one(self, request: CreateRequest) -> CreateResult:
        deadlines, started = request.deadlines, clock.monotonic()
        if not deadlines.may_start():
            return CreateResult(error=OutOfTime())
        operation, error = "", None
        try:
            operation = self._send(request)
            self._tpus.finish(operation, deadlines.wait_for_operation())
        except CloudError as raised:
            error = raised
        result = self._outcome(request, error, accepted=bool(operation))
        deadlines.inserts.add(clock.monotonic() - started, succeeded=bool(result.made))
        return replace(result, operation=last_segment(operation))

    def _send(self, request: CreateRequest) -> str:
        site, zone, name = self._site, request.offering.zones[0], request.nodes[0]
        body = tpu_body(site.config, request)
        if site.config.nodeset_tpu[request.nodeset.nodeset_name].preserve_tpu:
            for kept in self._tpus.workers_of(zone, name):
                if tpu_workers.is_kept(site, kept) and vms.is_ours(site, kept):
                    if kept.machine_type != request.offering.machine_type:
                        raise AlreadyExists(
                            f"the preserved TPU {name} is a {kept.machine_type}. Delete it, so "
                            f"that a {request.offering.machine_type} can be made."
                        )
                    began = {labels.RESTARTED: str(max(int(clock.now()), int(kept.created) + 1))}
                    changes = {"labels": body["labels"] | began, "metadata": body["metadata"]}
                    return self._tpus.start(zone, name, changes)
        return self._tpus.create(zone, name, body, request.deadlines.wait_for_answer())

    def _outcome(
        self, request: CreateRequest, error: CloudError | None, *, accepted: bool
    ) -> CreateResult:
        """Ask what exists: a resend meets the TPU that the first request made."""
        unanswered = is_unanswered(error)
        if not (accepted or unanswered or isinstance(error, AlreadyExists)):
            return CreateResult(error=error)
        try:
            workers = self._when_settled(request)
        except CloudError as raised:
            return CreateResult(error=error or raised, unsure=True)
        if workers and not workers[0].stopped:
            return CreateResult(workers)
        if workers and workers[0].status == "PREEMPTED":
            error = Preempted("the TPU was preempted as it started.", zone=workers[0].zone)
        return CreateResult(
            error=error or Unexplained("the TPU was made, and is not running."),
            stopped=workers,
            may_follow=unanswered and not (accepted or workers),
        )

    def _when_settled(self, request: CreateRequest) -> list[Instance]:
        site, zone, name = self._site, request.offering.zones[0], request.nodes[0]
        while True:
            workers = [
                vm
                for vm in self._tpus.workers_of(zone, name)
                if vms.is_ours(site, vm) and vm.tpu_nodes == request.nodes
                if vm.id not in request.old_ids and not tpu_workers.is_kept(site, vm)
            ]
            if not workers or workers[0].status != "PROVISIONING":
                return workers
            if clock.monotonic() > request.deadlines.resume:
                raise Transient(f"the TPU {name} is still being made.")
            clock.sleep(_POLL_SECONDS)

    def list_requests(self, nodesets: Iterable[Nodeset]) -> list[CapacityRequest]:
        """List the TPUs that `preserve_tpu` keeps stopped. Only teardown removes them."""
        site, found = self._site, []
        settings = (site.config.nodeset_tpu[n.nodeset_name] for n in nodesets if n.is_tpu)
        for zone in sorted({str(tpus.zone) for tpus in settings if tpus.preserve_tpu}):
            with suppress(CloudError):  # The listing of the workers meets it too, and says so.
                found += self._tpus.workers(zone)
        return [
            CapacityRequest(
                name=worker.tpu,
                noun="preserved TPU",
                region=region_of(worker.zone),
                created=worker.created,
                job=0,
                nodes=(),
                state="filled",
                note="",
                fits_only_its_job=False,
                provisioner=self.name,
                handle=worker,
            )
            for worker in found
            if tpu_workers.is_kept(site, worker) and vms.is_ours(site, worker)
        ]

    def cancel(self, request: CapacityRequest, wait: float | None) -> bool:
        kept: Instance = request.handle
        if self._tpus.workers_of(kept.zone, kept.tpu) != [kept]:
            return False
        operation = self._tpus.delete(kept.zone, kept.tpu)
        if wait is not None:
            self._tpus.finish(operation, wait)
        return True

    def made(self, vm: Instance) -> bool:
        return bool(vm.tpu)

    def delete(self, vms: Collection[Instance], wait: float | None) -> dict[str, CloudError]:
        tpus = list(map_reduce(vms, lambda vm: (vm.zone, vm.tpu)).values())
        errors = side_by_side(lambda workers: self._end(workers[0], wait), tpus, _CALLS_AT_ONCE)
        pairs = zip(tpus, errors, strict=True)
        return {vm.id: error for workers, error in pairs if error for vm in workers}

    def _end(self, worker: Instance, wait: float | None) -> CloudError | None:
        keep = tpu_workers.preserves(self._site, worker) and worker.status == "RUNNING"
        for tries in itertools.count(1):
            if worker.stopping:
                break
            try:
                operation = (self._tpus.stop if keep else self._tpus.delete)(
                    worker.zone, worker.tpu
                )
                if wait is not None:
                    self._tpus.finish(operation, wait)
                break
            except CloudError as error:
                # Another suspend may have been first, or our answer lost.
                try:
                    now = self._tpus.workers_of(worker.zone, worker.tpu)
                except CloudError:
                    return error
                same = [vm for vm in now if vm.id == worker.id and not vm.stopping]
                if not same or tpu_workers.is_kept(self._site, same[0]):
                    break
                changed = same[0].labels != worker.labels
                if changed or tries == _DELETE_TRIES or not isinstance(error, Transient):
                    return error
                clock.sleep(back_off(tries))
        return None


def _by_tpu(request: CreateRequest) -> list[CreateRequest]:
    return [replace(request, nodes=nodes) for nodes in slices.cut(request.nodeset, request.nodes)]
