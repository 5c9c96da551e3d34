"""What a forecast is made from. These types are also the format of a saved snapshot.

Resources are written as in JSON, with sizes as bytes or as text such as memory::4g.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from slurm_gcp.constraints.node import PROPERTIES, NodeProfile
from slurm_gcp.constraints.values import Value, read_amount, read_value

Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Amount = Count | Annotated[float, msgspec.Meta(ge=0, le=1e30)]

_GIVEN_PROPERTIES = [name for name in PROPERTIES if name != "colocated"]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt key is refused, because ignoring it would give a wrong answer quietly."""


def read_values(data: Mapping[str, object], path: str) -> dict[str, Value]:
    return {key: read_value(value, f"{path}.{key}") for key, value in data.items()}


class NodeSpec(Record, frozen=True, kw_only=True):
    """A node as it is written down. `last_capacity_failure` is in seconds ago."""

    name: str | None = None
    nodeset: str | None = None
    machine_type: str | None = None
    family: str | None = None
    architecture: str | None = None
    region: str | None = None
    zone: str | None = None
    reservation: str | None = None
    placement_group: str | None = None
    colocated: bool | None = None  # Accepted, but it always follows from placement_group.
    spot: bool = False
    vcpu_count: Count = 0
    gpu_count: Count = 0
    memory: int | float | str = 0
    exists: bool = False
    state: str | None = None
    last_capacity_failure: Amount | None = None
    resources: dict[str, Any] = {}
    available: dict[str, Any] = {}
    jobs: tuple[str | int, ...] = ()
    closed: bool = False

    def to_node(self, path: str) -> NodeProfile:
        age = self.last_capacity_failure
        return NodeProfile(
            **{name: getattr(self, name) for name in _GIVEN_PROPERTIES},
            memory=read_amount(self.memory, f"{path}.memory"),
            last_capacity_failure=None if age is None else read_amount(age, path),
            resources=read_values(self.resources, f"{path}.resources"),
            available=read_values(self.available, f"{path}.available"),
            jobs=set(map(str, self.jobs)),
            closed=self.closed,
        )


class Bucket(NodeSpec, frozen=True, kw_only=True):
    """Interchangeable VMs. `draws` is what each new one takes from the limits in `named`."""

    id: str
    max_nodes: Count | None = None
    draws: dict[str, Amount] = {}
    hourly_cost: Amount | None = None


class CloudNode(Record, frozen=True, kw_only=True):
    """A VM. A failed one counts against limits and takes no work."""

    name: str
    bucket: str
    instance_id: str | int | None = None
    state: Literal["ready", "booting", "failed"] = "ready"
    keep_alive: bool = False
    metadata: dict[str, Any] = {}


class SchedulerNode(NodeSpec, frozen=True, kw_only=True):
    """A node as Slurm reports it.

    Its properties count only if it is unmanaged. It is then a bucket of its own, unless it names
    a `group` of like nodes, over which one job may spread.
    """

    name: str
    instance_id: str | int | None = None
    override_resources: bool = True
    group: str | None = None
    metadata: dict[str, Any] = {}


class ForecastJob(Record, frozen=True, kw_only=True, gc=False):
    """Wants `slots` packed as tightly as they fit, or else one slot on each of `nodes` nodes.

    `counts_against` names the selective limits that it is under, such as its account's.
    """

    id: str | int
    constraints: Any = ()
    slots: Count | None = None
    nodes: Count | None = None
    colocated: bool = False
    counts_against: tuple[str, ...] = ()


class ForecastQuota(Record, frozen=True):
    """`used` already includes the existing nodes. Without a limit it only counts.

    A `selective` limit concerns only the jobs that name it.
    """

    limit: Amount | None = None
    used: Amount = 0
    selective: bool = False


class NodesetLimits(Record, frozen=True):
    max_nodes: Count | None = None
    max_vcpus: Count | None = None


class ForecastLimits(Record, frozen=True, kw_only=True):
    """An absent limit binds nothing. `named` holds any others, for buckets to draw on."""

    nodesets: dict[str, NodesetLimits] = {}
    cluster_max_vcpus: Count | None = None
    region_vcpus: ForecastQuota | None = None
    family_vcpus: dict[str, ForecastQuota] = {}
    spot_vcpus: ForecastQuota | None = None
    named: dict[str, ForecastQuota] = {}


class Demand(Record, frozen=True, kw_only=True):
    """Buckets and jobs are in order. `shared` has cluster-wide values, such as licences."""

    buckets: tuple[Bucket, ...]
    jobs: tuple[ForecastJob, ...]
    limits: ForecastLimits = ForecastLimits()
    nodes: tuple[CloudNode, ...] = ()
    scheduler_nodes: tuple[SchedulerNode, ...] = ()
    shared: dict[str, Any] = {}
