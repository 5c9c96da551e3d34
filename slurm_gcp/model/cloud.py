"""What Compute Engine holds, as far as we care. Times are seconds since the epoch."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.labels import GROUP, SLICE
from slurm_gcp.model.tpu import chips_of

Json = dict[str, Any]

# How the id starts of a VM that the cloud has reported made, and that nobody has read yet.
PROVISIONAL = "provisional:"
# A graceful shutdown keeps a VM in PENDING_STOP for up to an hour.
_STOPPING = frozenset({"PENDING_STOP", "STOPPING", "DEPROVISIONING"})
_STOPPED = _STOPPING | {"STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED", "PREEMPTED"}


def last_segment(link: str) -> str:
    return link.rpartition("/")[2]


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def is_ai_zone(zone: str) -> bool:
    """Whether it is a zone such as us-central1-ai1a, which is used only when it is named."""
    return zone.rpartition("-")[2].startswith("ai")


def family_of(machine_type: str) -> str:
    """Return the machine series. Custom types with no prefix are N1.

    >>> family_of("c2d-standard-112"), family_of("custom-4-8192")
    ('c2d', 'n1')
    """
    family = machine_type.partition("-")[0]
    return "n1" if family == "custom" else family


class Maintenance(Struct, frozen=True):
    start: float
    end: float
    ongoing: bool
    can_reschedule: bool


class Instance(Struct, frozen=True):
    name: str
    id: str
    zone: str
    status: str
    created: float
    labels: Mapping[str, str]
    machine_type: str = ""
    model: str = "STANDARD"
    physical_host: str | None = None
    maintenance: Maintenance | None = None
    # When Compute Engine will stop or delete it, if it has a lifetime.
    ends: float | None = None
    # For a worker of a TPU: the TPU's name, and the nodes of all its workers.
    tpu: str = ""
    tpu_nodes: tuple[str, ...] = ()

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def slice_id(self) -> tuple[str, str] | None:
        """Return what the hosts of one TPU slice have in common: a zone, and a TPU or a group."""
        name = self.labels.get(GROUP) if SLICE in self.labels else self.tpu
        return (self.zone, name) if name else None

    @property
    def slice_nodes(self) -> tuple[str, ...]:
        """Return the nodes whose VMs come and go with it, if it is a host of a TPU slice."""
        ends = SLICE in self.labels and re.fullmatch(r"(\d{1,6})-(\d{1,6})", self.labels[SLICE])
        if not ends:
            return self.tpu_nodes
        prefix = self.name.rpartition("-")[0]
        return tuple(f"{prefix}-{number}" for number in range(int(ends[1]), int(ends[2]) + 1))

    @property
    def stopping(self) -> bool:
        return self.status in _STOPPING

    @property
    def stopped(self) -> bool:
        """Whether it can no longer run a job. A VM under repair may yet come back."""
        return self.status in _STOPPED


class Template(Struct, frozen=True):
    link: str
    properties: Mapping[str, Any]

    @property
    def machine_type(self) -> str:
        return last_segment(self.properties.get("machineType", ""))

    @property
    def model(self) -> str:
        return model_of(self.properties.get("scheduling") or {})

    @property
    def preemption_notice(self) -> int:
        """Return the seconds of warning that a Spot VM gets before it is shut down."""
        scheduling = self.properties.get("scheduling") or {}
        return int((scheduling.get("preemptionNoticeDuration") or {}).get("seconds") or 0)

    @property
    def attached_gpus(self) -> tuple[str, int]:
        """Return the model and count of the GPUs that it lists, which may be built-in ones."""
        if chips_of(self.machine_type):
            return "", 0
        for accelerator in self.properties.get("guestAccelerators") or ():
            return last_segment(accelerator.get("acceleratorType", "")), int(
                accelerator["acceleratorCount"]
            )
        return "", 0

    def gpus_on(self, machine_type: str) -> tuple[str, int]:
        """Return the listed GPUs that a VM of this type gets. Only N1 has any to pass on."""
        both_n1 = family_of(machine_type) == family_of(self.machine_type or "n1") == "n1"
        return self.attached_gpus if both_n1 or machine_type == self.machine_type else ("", 0)

    def patched(self, patch: Mapping[str, Any]) -> "Template":
        """Return it as a bulk insert with these properties would see it."""
        return Template(self.link, _merged(self.properties, patch))


def _merged(target: object, patch: Mapping[str, object]) -> Json:
    """Apply a JSON merge patch: a null removes, and a list replaces."""
    result = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), value) if isinstance(value, dict) else value
    return result


def model_of(scheduling: Mapping[str, Any]) -> str:
    """Return the provisioning model. The older preemptible VMs count as Spot."""
    if scheduling.get("preemptible"):
        return "SPOT"
    return str(scheduling.get("provisioningModel") or "STANDARD")


class MachineType(Struct, frozen=True):
    name: str
    vcpus: int
    memory_mb: int
    gpus: int = 0
    gpu_model: str = ""
    architecture: str = "X86_64"
    # The partitions that come with it.
    local_ssds: int = 0

    @property
    def family(self) -> str:
        return family_of(self.name)


class Reservation(Struct, frozen=True):
    """A reservation as VMs name it. Without the right to read it, only `name` is known."""

    name: str
    readable: bool = True
    policies: tuple[str, ...] = ()
    dense: bool = False
    calendar: bool = False
    status: str = "READY"
    machine_type: str = ""
    capacity: int | None = None
    in_use: int = 0
    # Whether VMs must name it. Otherwise they may not, and any VM that matches uses it.
    specific: bool = True
    # When it is deleted, which ends the VMs that are bound to it.
    ends: float | None = None

    @property
    def short_name(self) -> str:
        """Return its own name, without the owner's project or a block."""
        return self.name.rpartition("reservations/")[2].partition("/")[0]


class FutureReservation(Struct, frozen=True):
    name: str
    zone: str
    start: float
    end: float
    calendar: bool
    status: str
    # The reservation that VMs must name. It appears when the window opens.
    reservation: str | None

    @property
    def called_off(self) -> bool:
        return self.status in ("CANCELLED", "DECLINED", "FAILED")

    def is_open(self, now: float) -> bool:
        return self.start <= now < self.end and self.reservation is not None


class Placement(Struct, frozen=True):
    """A compact placement policy."""

    name: str
    region: str
    max_distance: int | None = None
    gpu_topology: str | None = None
    # An instance group takes a workload policy, which says the same in other words.
    for_group: bool = False


class Policy(Struct, frozen=True):
    """A placement policy that exists. `signature` is its description."""

    name: str
    region: str
    signature: str
    created: float


class ResizeRequest(Struct, frozen=True):
    name: str
    state: str
    nodes: tuple[str, ...]
    # Why it failed, or why it is still waiting.
    trouble: str = ""

    @property
    def queued(self) -> bool:
        return self.state in ("CREATING", "ACCEPTED")


class InstanceGroup(Struct, frozen=True):
    name: str
    location: str
    signature: str
    created: float
    size: int
    requests: tuple[ResizeRequest, ...]


class Quota(Struct, frozen=True):
    limit: float
    usage: float


class Region(Struct, frozen=True):
    zones: tuple[str, ...]
    quotas: Mapping[str, Quota]


class Operation(Struct, frozen=True):
    """`location` is `zones/Z` or `regions/R`."""

    name: str
    location: str
    done: bool
    error: CloudError | None = None
    group_id: str = ""
    # For a bulk insert: the zones in which it tried to make VMs, and how many it says it made.
    zones: tuple[str, ...] = ()
    created: int = 0
    # Who asked for it and when, as the cloud spells them.
    user: str = ""
    inserted: str = ""
    status: str = ""
    ended: float | None = None


class HostReport(Struct, frozen=True):
    """The operation that reports a VM's host as faulty."""

    request_id: str
    ended: float | None = None
    error: CloudError | None = None


class Listing(Struct, frozen=True):
    """VMs, and the zones that did not answer: a VM missing from those is unknown, not gone."""

    instances: list[Instance]
    unreachable: Mapping[str, CloudError]
