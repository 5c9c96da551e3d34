"""The emulator as tests and the sandbox see it."""

import copy
import json
from collections import Counter
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from slurm_gcp.sandbox.emulator import credentials, lifecycle
from slurm_gcp.sandbox.emulator.api import TOKEN_PATH, Api
from slurm_gcp.sandbox.emulator.arranging import Arranging, Moment, epoch_seconds
from slurm_gcp.sandbox.emulator.capacity import Pool
from slurm_gcp.sandbox.emulator.cloud import HOME_REGION, Cloud, Vm
from slurm_gcp.sandbox.emulator.faults import Fault, FaultName
from slurm_gcp.sandbox.emulator.server import Server
from slurm_gcp.sandbox.emulator.switches import Switches
from slurm_gcp.sandbox.emulator.tpus import Tpu
from slurm_gcp.sandbox.emulator.wire import Json, name_of, utc_time

Listener = Callable[[Json], object]
MODELS = ("STANDARD", "SPOT", "FLEX_START")


class Emulator(Arranging):
    """Compute Engine on loopback, served from construction to `close`.

    `on_start` and `on_stop` hear of each VM that boots or goes down, one at a time and outside
    the lock. `created` and `deleted` hold every VM that a client's request made or removed,
    rollbacks included. Resources that are handed out share nested values: read, don't change.
    """

    def __init__(
        self,
        project: str = "demo",
        on_start: Listener | None = None,
        on_stop: Listener | None = None,
    ) -> None:
        self.project = project
        self.on_start = on_start
        self.on_stop = on_stop
        self._cloud = Cloud(
            project,
            on_start=lambda vm: self.on_start and self.on_start(vm),
            on_stop=lambda vm: self.on_stop and self.on_stop(vm),
        )
        self._api = Api(self._cloud)
        self._server = Server(self._api)
        self._transaction = self._cloud.clock.transaction
        self.url = self._server.url
        self.calls = self._api.calls
        self.billing = self._api.billing
        self.created = self._cloud.created
        self.deleted = self._cloud.deleted
        # The reports of faulty hosts that succeeded.
        self.reported = self._cloud.reported

    def __enter__(self) -> "Emulator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop serving. A crash on a server thread is raised here, so that no retry hides it."""
        self._server.close()
        if crashes := self._cloud.clock.crashes:
            raise RuntimeError("The emulator or one of its callbacks failed") from crashes[0]

    @property
    def switches(self) -> Switches:
        return self._cloud.switches

    def set_durations(self, *, insert: float, boot: float, delete: float) -> None:
        """Make VMs take these seconds. An insert that meets a shortage takes as long as any."""
        self.switches.insert_seconds = insert
        self.switches.boot_seconds = boot
        self.switches.delete_seconds = delete
        self.switches.errors_in_operation = True

    # Credentials and permissions

    def write_key_file(self, path: Path | str) -> Path:
        key = credentials.key_file(self.project, self._cloud.account, self.url + TOKEN_PATH)
        path = Path(path)
        path.touch(mode=0o600)
        path.write_text(json.dumps(key))
        return path

    def use_tls(self, certificate_file: Path) -> None:
        """Serve only HTTPS from now on. `url` changes, so write key files afterwards."""
        from slurm_gcp.sandbox.emulator.tls import server_context  # Slow to import.

        self._server.tls = server_context(certificate_file)
        self.url = self.url.replace("http:", "https:")

    def tokens_seen(self) -> set[str]:
        return {header.removeprefix("Bearer ") for header in self._api.tokens}

    def expire_tokens(self) -> None:
        """Refuse the tokens used so far, whatever their holders' clocks say."""
        self._api.expired |= self._api.tokens - {""}

    def revoke_credentials(self) -> None:
        self._api.revoked = True

    def deny(self, permission: str) -> None:
        """Withhold a permission such as "compute.instances.delete", or a shell pattern of them."""
        with self._transaction():
            self._cloud.denied.add(permission)

    def allow(self, permission: str) -> None:
        with self._transaction():
            self._cloud.denied.remove(permission)

    # Scarcity

    def exhaust(
        self,
        zone: str | None = None,
        *,
        machine_type: str | None = None,
        model: str | None = None,
        remaining: int = 0,
    ) -> None:
        """Leave `remaining` more VMs of this description, in all. Deleting one frees its place."""
        if model not in (None, *MODELS):
            raise ValueError(f"model must be one of {MODELS}, not {model!r}")
        with self._transaction():
            self._cloud.stock.scarce[zone, machine_type, model] = Pool(remaining)

    def preempt_at_start(self, *zones: str) -> None:
        """Take back each new Spot VM of these zones, or of all, before it has started."""
        with self._transaction():
            self._cloud.preempting.update(zones or self._cloud.all_zones())

    def restock(self) -> None:
        with self._transaction():
            self._cloud.preempting.clear()
            self._cloud.stock.scarce.clear()

    def set_quota(self, metric: str, limit: float, region: str = HOME_REGION) -> None:
        with self._transaction():
            self._cloud.quotas.set_limit(region, metric, limit)

    def make_unreachable(self, zone: str) -> None:
        with self._transaction():
            self._zone_path(zone, None)
            self._cloud.unreachable.add(zone)

    def make_reachable(self, zone: str) -> None:
        with self._transaction():
            self._cloud.unreachable.remove(zone)

    def enforce_limits(
        self,
        operations: int | None = 10,
        per_second: int | None = 20,
        vms: int | None = 8000,
        single_operations: int | None = 500,
    ) -> None:
        """Limit inserts: by default, as Google documents.

        It gives no figure for single inserts, so they have the one for operations in general.
        """
        self.switches.max_single_operations = single_operations
        self.switches.max_bulk_operations = operations
        self.switches.max_bulk_requests_per_second = per_second
        self.switches.max_vms_being_created = vms

    # Events

    def preempt(self, name: str) -> None:
        """Take back a VM, or the TPU of which it is a worker."""
        with self._transaction():
            if tpu := self._tpu(name):
                self._api.tpus.halt(tpu, "PREEMPTED")
            else:
                lifecycle.terminate(self._cloud, self._vm(name), "compute.instances.preempted")

    def stop(self, name: str) -> None:
        with self._transaction():
            lifecycle.stop(self._cloud, self._vm(name))

    def set_status(self, name: str, status: str) -> None:
        """Change only what a VM reports, such as REPAIRING."""
        with self._transaction():
            lifecycle.patch(self._cloud, self._vm(name), {"status": status})

    def vanish(self, name: str) -> None:
        with self._transaction():
            lifecycle.remove(self._cloud, self._vm(name))

    def hide_once(self, name: str) -> None:
        """Leave a VM out of the next listing that should have shown it."""
        with self._transaction():
            self._cloud.hidden.add(name)

    def write_console(self, name: str, text: str) -> None:
        with self._transaction():
            self._vm(name).console += text.encode()

    def announce_maintenance(
        self, name: str, start: Moment, end: Moment, can_reschedule: bool = True
    ) -> None:
        upcoming = {
            "type": "SCHEDULED",
            "maintenanceStatus": "PENDING",
            "canReschedule": can_reschedule,
            "windowStartTime": utc_time(epoch_seconds(start)),
            "latestWindowStartTime": utc_time(epoch_seconds(start)),
            "windowEndTime": utc_time(epoch_seconds(end)),
        }
        self._set_resource_status(name, {"upcomingMaintenance": upcoming})

    def end_maintenance(self, name: str) -> None:
        self._set_resource_status(name, {"upcomingMaintenance": None})

    def move(self, name: str, block: str, subblock: str, host: str) -> None:
        """Put a VM on a physical host of the test's choosing."""
        topology = {"block": block, "subblock": subblock, "host": host}
        place = {"physicalHost": f"/{block}/{subblock}/{host}", "physicalHostTopology": topology}
        self._set_resource_status(name, place)

    # TPUs. `exhaust` counts their workers, and takes a type such as v3-32 for a machine type.

    def add_tpu(self, name: str, zone: str, *, age: float = 0, **fields: object) -> None:
        """Add a TPU that is ready. The keywords are its fields, as the API names them."""
        with self._transaction():
            path = f"projects/{self.project}/locations/{zone}/nodes/{name}"
            self._api.tpus.start(self._api.tpus.add(path, fields, age))

    def halt_tpu(self, worker: str, state: str) -> None:
        """Leave a TPU in a state such as STOPPED or TERMINATED."""
        with self._transaction():
            tpu = self._tpu(worker)
            if tpu is None:
                raise LookupError(f"No TPU has a worker named {worker}")
            self._api.tpus.halt(tpu, state)

    def set_tpu_quota(self, zone: str, workers: int) -> None:
        self._api.tpus.quotas[zone] = workers

    def tpus(self) -> list[Json]:
        with self._transaction():
            return [tpu.resource for _, tpu in sorted(self._api.tpus.by_path.items())]

    def running_workers(self) -> list[str]:
        with self._transaction():
            tpus = self._api.tpus.by_path.values()
            return [host for tpu in tpus if tpu.resource["state"] == "READY" for host in tpu.hosts]

    def _tpu(self, worker: str) -> Tpu | None:
        return next((tpu for tpu in self._api.tpus.by_path.values() if worker in tpu.hosts), None)

    # Faults

    def inject(self, method: str, *faults: Fault | FaultName) -> None:
        """Spend one fault on each of the next calls of `method`, which may be a shell pattern.

        "batch" is a batch as a whole, and "token" is the token endpoint.
        """
        self._api.faults.plant(method, faults)

    def clear_faults(self) -> None:
        self._api.faults.clear()

    # Observing

    def instances(self) -> list[Json]:
        return self._every("instances")

    def instance(self, name: str) -> Json | None:
        with self._transaction():
            vm = self._find(name)
            return copy.deepcopy(self._cloud.store.get(vm.path)) if vm else None

    def names(self) -> list[str]:
        with self._transaction():
            return sorted(map(name_of, self._cloud.vms))

    def vms_by_zone(self) -> dict[str, int]:
        return dict(Counter(name_of(vm["zone"]) for vm in self.instances()))

    def policies(self) -> list[Json]:
        return self._every("resourcePolicies")

    def templates(self) -> list[Json]:
        return self._every("instanceTemplates")

    def groups(self) -> list[Json]:
        return self._every("instanceGroupManagers")

    def members(self) -> dict[str, list[str]]:
        """Return the names that each group has been asked for, whether or not they have VMs."""
        with self._transaction():
            named = self._cloud.named_members.items()
            return {name_of(path): sorted(members) for path, members in named}

    def resize_requests(self) -> list[Json]:
        return self._every("resizeRequests")

    def count(self, method: str = "*") -> int:
        return sum(fnmatchcase(call.method, method) for call in self.calls.copy())

    @property
    def peak_bulk_operations(self) -> int:
        return self._cloud.peak_bulk_operations

    def _every(self, kind: str) -> list[Json]:
        with self._transaction():
            resources = self._cloud.store.every(kind)
        return sorted(map(dict, resources), key=lambda resource: resource["name"])

    def _find(self, name: str) -> Vm | None:
        for path, collection in self._cloud.store.collections.items():
            if path.endswith("/instances") and name in collection.by_name:
                return self._cloud.vms[f"{path}/{name}"]
        return None

    def _vm(self, name: str) -> Vm:
        vm = self._find(name)
        if vm is None:
            raise LookupError(f"There is no VM named {name}")
        return vm

    def _set_resource_status(self, name: str, change: Json) -> None:
        with self._transaction():
            lifecycle.patch(self._cloud, self._vm(name), {"resourceStatus": change})
