"""The Cloud TPU API: TPUs of one worker or several, each made and lost as a whole."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from slurm_gcp.sandbox.emulator.capacity import Claim, give_back, room, take
from slurm_gcp.sandbox.emulator.checks import check_labels, check_name
from slurm_gcp.sandbox.emulator.cloud import Cloud
from slurm_gcp.sandbox.emulator.errors import ApiError, already_exists, not_emulated, not_found
from slurm_gcp.sandbox.emulator.wire import Json, name_of, region_of, utc_time, without_empty

# By generation: its name in a configuration, what its types count for each chip, and the most
# chips that one worker has. A larger TPU has four on each.
GENERATIONS = {
    "v2": ("V2", 2, 4),
    "v3": ("V3", 2, 4),
    "v4": ("V4", 2, 4),
    "v5p": ("V5P", 2, 4),
    "v5litepod": ("V5LITE_POD", 1, 8),
    "v6e": ("V6E", 1, 8),
}
RUNTIME = re.compile(r"tpu-vm-tf-\d+\.\d+\.\d+[\w-]*|tpu-ubuntu2204-base|v[26]\w*-alpha[\w-]*")
INVALID_ARGUMENT, RESOURCE_EXHAUSTED, FAILED_PRECONDITION, INTERNAL = 3, 8, 9, 13


@dataclass(eq=False)
class Tpu:
    resource: Json
    workers: int
    claims: list[Claim] = field(default_factory=list)
    booted: bool = False

    @property
    def hosts(self) -> list[str]:
        """The names under which its workers would start slurmd."""
        listed = self.resource.get("metadata", {}).get("slurm_names", "")
        names = dict(re.findall(r"WORKER_(\d+):([^;]+)", listed))
        return [names[str(number)] for number in range(self.workers) if str(number) in names]


class Tpus:
    """Call it only inside a transaction."""

    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.by_path: dict[str, Tpu] = {}
        self._operations: dict[str, Json] = {}
        # By zone, how many workers its quota allows.
        self.quotas: dict[str, int] = {}

    def serve(self, method: str, path: str, query: dict[str, str], body: Json, fails: bool) -> Json:
        zone = path.split("/")[3]
        if zone not in self._cloud.zones(region_of(zone)):
            raise _refusal(f"Location {zone} is not found or access is unauthorized.")
        if zone in self._cloud.unreachable:
            raise ApiError(503, "backendError", "The service is currently unavailable.")
        permission = permission_for(method)
        if not self._cloud.allows(permission):
            raise ApiError(403, "forbidden", f"Permission '{permission}' denied on '{path}'")
        if fails:
            return self._operate(path, 0, lambda: (INTERNAL, "An internal error has occurred."))
        match method.removeprefix("tpu."):
            case "nodes.create":
                return self._create(f"{path}/{query.get('nodeId', '')}", zone, body)
            case "nodes.get":
                return self._find(path).resource
            case "nodes.list":
                return self._list(path, query)
            case "nodes.patch":
                return self._patch(path, query.get("updateMask", ""), body)
            case "nodes.stop":
                return self._stop(self._find(path.removesuffix("/stop")))
            case "nodes.start":
                return self._restart(self._find(path.removesuffix("/start")), zone)
            case "nodes.delete":
                return self._delete(self._find(path))
            case "operations.get" if path in self._operations:
                return self._operations[path]
            case "acceleratorTypes.get" if self._is_offered(zone, name_of(path)):
                return {"name": path, "type": name_of(path)}
            case "runtimeVersions.get" if RUNTIME.fullmatch(name_of(path)):
                return {"name": path, "version": name_of(path)}
            case "operations.get" | "acceleratorTypes.get" | "runtimeVersions.get":
                raise not_found(path)
        raise not_emulated(method)

    def add(self, path: str, fields: Json, age: float = 0) -> Tpu:
        kind = _type_of(fields)
        resource = fields | {
            "name": path,
            "id": self._cloud.store.new_id(),
            "acceleratorType": kind,
            "createTime": utc_time(time.time() - age),
            "state": "CREATING",
        }
        self.by_path[path] = Tpu(resource, _workers(kind))
        return self.by_path[path]

    def start(self, tpu: Tpu) -> None:
        addresses = [{"ipAddress": f"10.200.0.{number + 2}"} for number in range(tpu.workers)]
        tpu.resource = tpu.resource | {"state": "READY", "networkEndpoints": addresses}

        def finish_booting() -> None:
            if tpu.resource["state"] == "READY":
                tpu.booted = True
                self._tell(self._cloud.on_start, tpu)

        self._cloud.clock.after(self._cloud.switches.boot_seconds, finish_booting)

    def halt(self, tpu: Tpu, state: str) -> None:
        tpu.resource = tpu.resource | {"state": state}
        give_back(tpu.claims, tpu.workers)
        tpu.claims = []
        if tpu.booted:
            tpu.booted = False
            self._tell(self._cloud.on_stop, tpu)

    def _create(self, path: str, zone: str, body: Json) -> Json:
        cloud, kind = self._cloud, _type_of(body)
        check_name(name_of(path), "nodeId")
        check_labels(body.get("labels", {}))
        if not RUNTIME.fullmatch(body.get("runtimeVersion", "")):
            raise _refusal(f'Cloud TPU runtime "{body.get("runtimeVersion", "")}" is not known.')
        if not self._is_offered(zone, kind):
            raise _refusal(f'Accelerator type "{kind}" is not available in zone "{zone}".')
        scheduling = body.get("schedulingConfig", {})
        if sum(map(bool, scheduling.values())) > 1:
            raise _refusal("Only one of preemptible, spot and reserved may be set.")
        if path in self.by_path:
            raise already_exists(path)
        used = sum(tpu.workers for at, tpu in self.by_path.items() if f"/{zone}/" in at)
        if used + _workers(kind) > self.quotas.get(zone, math.inf):
            words = (
                f"Quota limit 'TPUPerProjectPerZoneForTPUAPI' has been exceeded. "
                f"Limit: {self.quotas[zone]} in zone {zone}."
            )
            if not cloud.switches.tpu_quota_in_operation:
                raise ApiError(429, "rateLimitExceeded", words)
            return self._operate(path, 0, lambda: (RESOURCE_EXHAUSTED, words))

        return self._bring_up(self.add(path, body), zone)

    def _stop(self, tpu: Tpu) -> Json:
        if tpu.workers > 1 or tpu.resource["state"] != "READY":
            raise _refusal("Only a single TPU that is READY can be stopped.")
        self.halt(tpu, "STOPPING")
        seconds = self._cloud.switches.delete_seconds or 0
        return self._operate(tpu.resource["name"], seconds, lambda: self.halt(tpu, "STOPPED"))

    def _restart(self, tpu: Tpu, zone: str) -> Json:
        if tpu.resource["state"] != "STOPPED":
            raise _refusal(f"Cannot start it while in state {tpu.resource['state']}")
        tpu.resource = tpu.resource | {"state": "STARTING"}
        return self._bring_up(tpu, zone)

    def _bring_up(self, tpu: Tpu, zone: str) -> Json:
        cloud, path, began_as = self._cloud, tpu.resource["name"], tpu.resource["state"]
        kind, scheduling = tpu.resource["acceleratorType"], tpu.resource.get("schedulingConfig", {})
        spot = scheduling.get("preemptible") or scheduling.get("spot")
        claims = cloud.stock.claims(cloud.project, zone, kind, "SPOT" if spot else "STANDARD")
        in_stock = room(claims) >= tpu.workers
        if in_stock:
            take(claims, tpu.workers)
            tpu.claims = claims

        def finish() -> tuple[int, str] | None:
            if tpu.resource["state"] != began_as:
                return INVALID_ARGUMENT, f"Cannot create it while in state {tpu.resource['state']}"
            if not in_stock:
                self.halt(tpu, "TERMINATED" if began_as == "CREATING" else "STOPPED")
                if began_as == "CREATING" and not cloud.switches.failed_tpu_stays:
                    del self.by_path[path]
                if scheduling.get("reserved"):
                    return FAILED_PRECONDITION, "Insufficient reserved capacity."
                return RESOURCE_EXHAUSTED, f'There is no more capacity in the zone "{zone}".'
            if spot and zone in cloud.preempting:
                self.halt(tpu, "PREEMPTED")
                return INVALID_ARGUMENT, "Cannot create it while in state PREEMPTED"
            self.start(tpu)
            return None

        return self._operate(path, cloud.switches.seconds_to_insert, finish)

    def _list(self, parent: str, query: dict[str, str]) -> Json:
        paths = sorted(path for path in self.by_path if path.startswith(f"{parent}/"))
        paths = [path for path in paths if path > query.get("pageToken", "")]
        page = paths[: self._cloud.switches.page_size]
        return without_empty(
            nodes=[self.by_path[path].resource for path in page],
            nextPageToken=page[-1] if len(page) < len(paths) else "",
        )

    def _patch(self, path: str, mask: str, body: Json) -> Json:
        tpu, keys = self._find(path), mask.split(",")
        if not {"description", "tags", "labels", "metadata"}.issuperset(keys):
            raise _refusal(f"The update mask '{mask}' is not supported.")
        check_labels(body.get("labels", {}))
        rest = {key: value for key, value in tpu.resource.items() if key not in keys}
        tpu.resource = rest | {key: body[key] for key in keys if body.get(key)}
        return self._operate(path, self._cloud.switches.operation_seconds, lambda: None)

    def _delete(self, tpu: Tpu) -> Json:
        switches, path, state = self._cloud.switches, tpu.resource["name"], tpu.resource["state"]
        if (state == "CREATING" and switches.refuses_delete_during_creation) or (
            state == "DELETING" and switches.refuses_second_delete
        ):
            raise _refusal(f"Cannot delete it while in state {state}")
        self.halt(tpu, "DELETING")

        def remove() -> None:
            if self.by_path.get(path) is tpu:
                del self.by_path[path]

        seconds = switches.delete_seconds
        return self._operate(
            path, switches.operation_seconds if seconds is None else seconds, remove
        )

    def _operate(
        self, target: str, seconds: float, work: Callable[[], tuple[int, str] | None]
    ) -> Json:
        """Start an operation. `work` returns the code and the words of its failure."""
        path = "/".join(
            [*target.split("/")[:4], "operations", f"operation-{self._cloud.store.new_id()}"]
        )
        accepted = self._operations[path] = {"name": path, "metadata": {"target": target}}

        def finish() -> None:
            failure = work()
            outcome: Json = {"response": {}}
            if failure:
                outcome = {"error": {"code": failure[0], "message": failure[1]}}
            self._operations[path] = accepted | {"done": True} | outcome

        self._cloud.clock.after(seconds, finish)
        return accepted

    def _find(self, path: str) -> Tpu:
        if path not in self.by_path:
            raise not_found(path)
        return self.by_path[path]

    def _is_offered(self, zone: str, kind: str) -> bool:
        return bool(_workers(kind)) and (zone, kind) not in self._cloud.missing_machine_types

    def _tell(self, listener: Callable[[Json], object] | None, tpu: Tpu) -> None:
        hosts = tpu.hosts
        if listener:
            self._cloud.clock.outside_lock(lambda: [listener({"name": host}) for host in hosts])


def permission_for(method: str) -> str:
    """
    >>> permission_for("tpu.nodes.patch"), permission_for("tpu.acceleratorTypes.get")
    ('tpu.nodes.update', 'tpu.acceleratortypes.get')
    """
    return method.lower().replace(".patch", ".update")


def _type_of(node: Json) -> str:
    if ("acceleratorType" in node) == ("acceleratorConfig" in node):
        raise _refusal("Exactly one of acceleratorType and acceleratorConfig must be set.")
    if "acceleratorType" in node:
        return str(node["acceleratorType"])
    config = node["acceleratorConfig"]
    for generation, (word, per_chip, _) in GENERATIONS.items():
        if word == config.get("type") and re.fullmatch(r"\d+(x\d+)+", config.get("topology", "")):
            return f"{generation}-{per_chip * math.prod(map(int, config['topology'].split('x')))}"
    raise _refusal("The accelerator configuration is not valid.")


def _workers(kind: str) -> int:
    """Return 0 for a type that does not exist."""
    generation, _, count = kind.partition("-")
    if generation not in GENERATIONS or not count.isdecimal():
        return 0
    _, per_chip, on_one_worker = GENERATIONS[generation]
    chips = int(count) // per_chip
    if chips in (1, 4, 8) and per_chip == 1:
        return 1
    return 0 if chips % 4 else 1 if chips == on_one_worker else chips // 4


def _refusal(message: str) -> ApiError:
    return ApiError(400, "badRequest", message)
