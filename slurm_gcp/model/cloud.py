"""What Compute Engine holds, as far as we care. Times are seconds since the epoch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from slurm_gcp.model.errors import CloudError

Json = dict[str, Any]

# A graceful shutdown keeps a VM in PENDING_STOP for up to an hour.
_STOPPING = frozenset({"PENDING_STOP", "STOPPING", "DEPROVISIONING"})
_STOPPED = _STOPPING | {"STOPPED", "TERMINATED", "SUSPENDING", "SUSPENDED"}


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


@dataclass(frozen=True, slots=True)
class Maintenance:
    start: float
    end: float
    ongoing: bool
    can_reschedule: bool


@dataclass(frozen=True, slots=True)
class Instance:
    name: str
    id: str
    zone: str
    status: str
    created: float
    labels: Mapping[str, str] = field(hash=False)
    machine_type: str = ""
    model: str = "STANDARD"
    physical_host: str | None = None
    maintenance: Maintenance | None = None

    @property
    def stopping(self) -> bool:
        return self.status in _STOPPING

    @property
    def stopped(self) -> bool:
        """Whether it can no longer run a job. A VM under repair may yet come back."""
        return self.status in _STOPPED


@dataclass(frozen=True, slots=True)
class Template:
    link: str
    properties: Mapping[str, Any]

    @property
    def machine_type(self) -> str:
        return last_segment(self.properties.get("machineType", ""))

    @property
    def model(self) -> str:
        return model_of(self.properties.get("scheduling") or {})

    @property
    def attached_gpus(self) -> tuple[str, int]:
        """Return the model and count of GPUs added to the machine type's own."""
        for each in self.properties.get("guestAccelerators") or ():
            return last_segment(each.get("acceleratorType", "")), int(each["acceleratorCount"])
        return "", 0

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


@dataclass(frozen=True, slots=True)
class MachineType:
    name: str
    vcpus: int
    memory_mb: int
    gpus: int = 0
    gpu_model: str = ""
    architecture: str = "X86_64"

    @property
    def family(self) -> str:
        return family_of(self.name)


@dataclass(frozen=True, slots=True)
class Reservation:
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

    @property
    def short_name(self) -> str:
        """Return its own name, without the owner's project or a block."""
        return self.name.rpartition("reservations/")[2].partition("/")[0]


@dataclass(frozen=True, slots=True)
class FutureReservation:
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


@dataclass(frozen=True, slots=True)
class Placement:
    """A compact placement policy."""

    name: str
    region: str
    max_distance: int | None = None
    gpu_topology: str | None = None
    # An instance group takes a workload policy, which says the same in other words.
    for_group: bool = False


@dataclass(frozen=True, slots=True)
class Policy:
    """A placement policy that exists. `signature` is its description."""

    name: str
    region: str
    signature: str
    created: float


@dataclass(frozen=True, slots=True)
class ResizeRequest:
    name: str
    state: str
    nodes: tuple[str, ...]
    # Why it failed, or why it is still waiting.
    trouble: str = ""

    @property
    def queued(self) -> bool:
        return self.state in ("CREATING", "ACCEPTED")


@dataclass(frozen=True, slots=True)
class InstanceGroup:
    name: str
    location: str
    signature: str
    created: float
    size: int
    requests: tuple[ResizeRequest, ...]


@dataclass(frozen=True, slots=True)
class Quota:
    limit: float
    usage: float


@dataclass(frozen=True, slots=True)
class Region:
    zones: tuple[str, ...]
    quotas: Mapping[str, Quota]


@dataclass(frozen=True, slots=True)
class Operation:
    """`location` is `zones/Z` or `regions/R`."""

    name: str
    location: str
    done: bool
    error: CloudError | None = None
    group_id: str = ""
    # For a bulk insert: the zones in which it tried to make VMs, and how many it says it made.
    zones: tuple[str, ...] = ()
    created: int = 0


@dataclass(frozen=True, slots=True)
class Listing:
    """VMs, and the zones that did not answer: a VM missing from those is unknown, not gone."""

    instances: list[Instance] = field(default_factory=list)
    unreachable: Mapping[str, CloudError] = field(default_factory=dict)
