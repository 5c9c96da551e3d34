"""The emulator's state. Touch it only inside `clock.transaction()`."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from slurm_gcp.sandbox.emulator.capacity import Claim, Pool, Quotas, Stock
from slurm_gcp.sandbox.emulator.clock import Clock
from slurm_gcp.sandbox.emulator.errors import forbidden
from slurm_gcp.sandbox.emulator.store import Store
from slurm_gcp.sandbox.emulator.switches import Switches
from slurm_gcp.sandbox.emulator.wire import Json, name_of

HOME_REGION = "us-central1"
REGION = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+")


@dataclass(eq=False, slots=True)
class Vm:
    """What the API does not show of an instance."""

    path: str
    claims: list[Claim]
    powered_on: bool = False
    booted: bool = False
    deleting: bool = False
    being_reported: bool = False
    # Set while an operation is creating the VM: what has to wait for that to end.
    after_creation: list[Callable[[], object]] | None = None
    console: bytes = b""

    @property
    def name(self) -> str:
        return name_of(self.path)


@dataclass(eq=False)
class Member:
    """A member of a group that was asked for by name."""

    name: str
    zone: str
    metadata: Json
    vm: Vm | None = None
    deleting: bool = False
    # Of the last try to make its VM.
    errors: Json = field(default_factory=dict)


@dataclass
class Policy:
    members: Pool
    zone: str | None = None  # of the newest member


@dataclass
class Reservation:
    slots: Pool
    readable: bool
    blocks: dict[str, list[str]] | None


@dataclass
class Cloud:
    project: str
    switches: Switches = field(default_factory=Switches)
    clock: Clock = field(default_factory=Clock)
    store: Store = field(default_factory=Store)
    stock: Stock = field(default_factory=Stock)
    quotas: Quotas = field(default_factory=Quotas)

    # By path, beside the resources in the store.
    vms: dict[str, Vm] = field(default_factory=dict)
    policies: dict[str, Policy] = field(default_factory=dict)
    reservations: dict[str, Reservation] = field(default_factory=dict)
    group_members: dict[str, list[Vm]] = field(default_factory=dict)
    named_members: dict[str, dict[str, Member]] = field(default_factory=dict)

    regions: dict[str, list[str]] = field(
        default_factory=lambda: {HOME_REGION: [f"{HOME_REGION}-{letter}" for letter in "abcf"]}
    )
    missing_machine_types: set[tuple[str, str]] = field(default_factory=set)
    unreachable: set[str] = field(default_factory=set)
    # Zones that take each new Spot VM back while it starts.
    preempting: set[str] = field(default_factory=set)
    denied: set[str] = field(default_factory=set)
    hidden: set[str] = field(default_factory=set)

    listings: dict[tuple[str, ...], list[tuple[str, int, str]]] = field(default_factory=dict)
    operations_by_request: dict[tuple[str, str], str] = field(default_factory=dict)
    bulk_requests: deque[float] = field(default_factory=deque)
    bulk_operations: int = 0
    peak_bulk_operations: int = 0
    single_operations: int = 0
    being_created: int = 0

    created: list[Json] = field(default_factory=list)
    deleted: list[Json] = field(default_factory=list)
    reported: list[Json] = field(default_factory=list)
    on_start: Callable[[Json], object] | None = None
    on_stop: Callable[[Json], object] | None = None

    @property
    def account(self) -> str:
        return f"controller@{self.project}.iam.gserviceaccount.com"

    def zones(self, region: str) -> list[str]:
        """Any region with a plausible name exists from the moment it is mentioned."""
        if region not in self.regions and REGION.fullmatch(region):
            self.regions[region] = [f"{region}-{letter}" for letter in "abc"]
        return self.regions.get(region, [])

    def all_zones(self) -> list[str]:
        return sorted(zone for zones in self.regions.values() for zone in zones)

    def allows(self, permission: str) -> bool:
        return not any(fnmatchcase(permission, pattern) for pattern in self.denied)

    def require(self, permission: str, path: str) -> None:
        if not self.allows(permission):
            raise forbidden(permission, path)

    def exists(self, vm: Vm) -> bool:
        """Whether this very VM is still there, and not another of the same name."""
        return self.vms.get(vm.path) is vm
