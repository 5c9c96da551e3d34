"""The TPU API. A TPU is one resource, and each of its workers is shown as a VM."""

import json
import logging
import re
import threading
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from slurm_gcp import clock
from slurm_gcp.config.schema import Config
from slurm_gcp.gce import errors
from slurm_gcp.gce.client import Client
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Instance, Json, last_segment
from slurm_gcp.model.errors import CloudError, NotFound, Transient

log = logging.getLogger(__name__)

# The metadata item that gives each worker its node's name, as Google's boot script reads it.
NAMES = "slurm_names"
# Each method that we call, and whether it changes anything.
METHODS = {
    "nodes.create": True,
    "nodes.delete": True,
    "nodes.patch": True,
    "nodes.start": True,
    "nodes.stop": True,
    "nodes.get": False,
    "nodes.list": False,
    "operations.get": False,
    "acceleratorTypes.get": False,
    "runtimeVersions.get": False,
}
# In Compute Engine's words. In any state that is not here, a TPU may yet come back.
_STATUSES = {
    "CREATING": "PROVISIONING",
    "STARTING": "PROVISIONING",
    "READY": "RUNNING",
    "STOPPING": "STOPPING",
    "DELETING": "DEPROVISIONING",
    "HIDING": "STOPPING",
    "STOPPED": "STOPPED",
    "PREEMPTED": "PREEMPTED",
    "TERMINATED": "TERMINATED",
    "HIDDEN": "TERMINATED",
    "UNKNOWN": "TERMINATED",
}
_FIRST_POLL, _LONGEST_POLL = 0.25, 5


class _Reply(msgspec.Struct, rename="camel"):
    name: str
    id: str
    create_time: datetime
    state: str = ""
    accelerator_type: str = ""
    labels: dict[str, str] = {}
    metadata: dict[str, str] = {}
    scheduling_config: dict[str, bool] = {}


def names_item(nodes: tuple[str, ...]) -> str:
    """
    >>> names_item(("c-t-4", "c-t-5"))
    'WORKER_0:c-t-4;WORKER_1:c-t-5'
    """
    return ";".join(f"WORKER_{number}:{node}" for number, node in enumerate(nodes))


class Tpus:
    """A change returns the name of its operation. None has a request id, so a resend may clash."""

    def __init__(self, client: Client, config: Config) -> None:
        self._client = client
        self._root = config.tpu_endpoint or f"https://tpu.{config.universe_domain}"
        self._lock = threading.Lock()
        self._locations: Any = None

    def workers(self, zone: str) -> list[Instance]:
        """List the workers of every TPU in the zone, whoever it belongs to."""
        found: list[Instance] = []
        token = None
        while True:
            answer = self._call("nodes.list", parent=self._path(zone), pageToken=token)
            if answer.get("unreachable"):
                raise Transient(f"the TPU API cannot reach {zone}.")
            found += [worker for tpu in answer.get("nodes", ()) for worker in _workers(tpu, zone)]
            if not (token := answer.get("nextPageToken")):
                return found

    def workers_of(self, zone: str, tpu: str) -> list[Instance]:
        try:
            return _workers(self._call("nodes.get", name=self._path(zone, "nodes", tpu)), zone)
        except NotFound:
            return []

    def create(self, zone: str, tpu: str, body: Json, within: float) -> str:
        return self._change("nodes.create", within, parent=self._path(zone), nodeId=tpu, body=body)

    def start(self, zone: str, tpu: str, changes: Json) -> str:
        """Start a stopped TPU, with these fields replaced."""
        self._patch(zone, tpu, changes)
        return self._change("nodes.start", name=self._path(zone, "nodes", tpu), body={})

    def stop(self, zone: str, tpu: str) -> str:
        return self._change("nodes.stop", name=self._path(zone, "nodes", tpu), body={})

    def delete(self, zone: str, tpu: str) -> str:
        """It goes by name, and names are reused, so it is never resent."""
        return self._change("nodes.delete", 0, name=self._path(zone, "nodes", tpu))

    def relabel(self, worker: Instance, changes: Mapping[str, str | None]) -> None:
        """Set the labels of a worker's TPU, or with None remove them, keeping all others."""
        now = self._call("nodes.get", name=self._path(worker.zone, "nodes", worker.tpu))
        if worker.id not in {vm.id for vm in _workers(now, worker.zone)}:
            raise NotFound(f"{worker.name} has been replaced by another TPU.")
        merged = {**now.get("labels", {}), **changes}
        kept = {key: value for key, value in merged.items() if value is not None}
        self._patch(worker.zone, worker.tpu, {"labels": kept})

    def require_type(self, zone: str, name: str) -> None:
        self._call("acceleratorTypes.get", name=self._path(zone, "acceleratorTypes", name))

    def require_runtime(self, zone: str, name: str) -> None:
        self._call("runtimeVersions.get", name=self._path(zone, "runtimeVersions", name))

    def finish(self, operation: str, within: float) -> None:
        """Wait for an operation and raise its error, or Transient if it is not seen to end."""
        deadline, pause = clock.monotonic() + within, _FIRST_POLL
        while (left := deadline - clock.monotonic()) > 0:
            try:
                answer = self._call("operations.get", left, name=operation)
            except (Transient, NotFound) as error:
                log.info("Still waiting for %s: %s", last_segment(operation), error)
                answer = {}
            if "error" in answer:
                raise errors.from_status(answer["error"])
            if answer.get("done"):
                return
            clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL)
        raise Transient(f"operation {last_segment(operation)} did not finish in time.")

    def _patch(self, zone: str, tpu: str, changes: Json) -> None:
        name, mask = self._path(zone, "nodes", tpu), ",".join(changes)
        self.finish(self._change("nodes.patch", name=name, updateMask=mask, body=changes), 120)

    def _path(self, zone: str, *rest: str) -> str:
        return "/".join(["projects", self._client.project, "locations", zone, *rest])

    def _change(self, method: str, within: float | None = None, /, **parameters: Any) -> str:
        answer = self._call(method, within, **parameters)
        if "name" not in answer:
            raise Transient("the answer holds no operation.")
        return str(answer["name"])

    def _call(self, method: str, within: float | None = None, /, **parameters: Any) -> Json:
        if METHODS[method]:
            self._client.require_writable(method)
        resource, _, verb = method.partition(".")
        with self._lock:
            self._locations = self._locations or self._service().projects().locations()
            request = getattr(getattr(self._locations, resource)(), verb)
        return self._client.send(f"tpu.{method}", request, parameters, within)

    def _service(self) -> Any:
        from googleapiclient.discovery_cache import get_static_doc

        document = json.loads(get_static_doc("tpu", "v2")) | {"rootUrl": f"{self._root}/"}
        # Given a client certificate, the library would go there in place of our root.
        document.pop("mtlsRootUrl", None)
        return self._client.service(document)


def _workers(item: Json, zone: str) -> list[Instance]:
    try:
        reply = msgspec.convert(item, _Reply)
    except msgspec.ValidationError as error:
        raise CloudError(f"a TPU's description cannot be read: {error}.") from error
    name, scheduling = last_segment(reply.name), reply.scheduling_config
    nodes = tuple(re.findall(r"WORKER_\d+:([^;]+)", reply.metadata.get(NAMES, ""))) or (name,)
    # Google's scripts set no labels, and say in the metadata whose a TPU is.
    owner = {k: v for k, v in reply.metadata.items() if k in (labels.CLUSTER, labels.ROLE)}
    # A TPU that was stopped and started again is a new VM to us.
    restarted = reply.labels.get(labels.RESTARTED, "")
    restarted = restarted if restarted.isdecimal() and len(restarted) < 12 else ""
    return [
        Instance(
            name=node,
            id="-".join(filter(None, (reply.id, str(number), restarted))),
            zone=zone,
            status=_STATUSES.get(reply.state, "REPAIRING"),
            created=float(restarted or reply.create_time.timestamp()),
            labels=owner | reply.labels,
            machine_type=reply.accelerator_type,
            model="SPOT" if scheduling.get("preemptible") or scheduling.get("spot") else "STANDARD",
            tpu=name,
            tpu_nodes=nodes,
        )
        for number, node in enumerate(nodes)
    ]
