"""What a constraint is tested against: a node, and the job that asks for it."""

from collections.abc import Container

import msgspec

from slurm_gcp.constraints.values import Number, Value

PROPERTIES = (
    "architecture",
    "colocated",
    "exists",
    "family",
    "gpu_count",
    "machine_type",
    "name",
    "nodeset",
    "placement_group",
    "region",
    "reservation",
    "spot",
    "state",
    "vcpu_count",
    "zone",
)


class NodeProfile(msgspec.Struct, kw_only=True, gc=False):
    """A real node, a planned one, or the template that stands for a bucket.

    `resources` are the totals, in bytes for sizes. `available` need give only what differs from
    them. Taking a slot changes `available`, `jobs` and `closed`, and nothing else.
    """

    name: str | None = None
    bucket: str | None = None
    nodeset: str | None = None
    machine_type: str | None = None
    family: str | None = None
    architecture: str | None = None
    region: str | None = None
    zone: str | None = None
    reservation: str | None = None
    placement_group: str | None = None
    spot: bool = False
    vcpu_count: int = 0
    gpu_count: int = 0
    memory: Number = 0
    exists: bool = False
    state: str | None = None
    last_capacity_failure: Number | None = None
    resources: dict[str, Value] = {}
    available: dict[str, Value] = {}
    jobs: set[str] = set()
    closed: bool = False

    def __post_init__(self) -> None:
        self.available = self.resources | self.available

    @property
    def colocated(self) -> bool:
        return self.placement_group is not None

    @property
    def label(self) -> str:
        """What a reason calls this node."""
        return self.name or self.bucket or self.machine_type or self.nodeset or "the node"

    def blank(self) -> "NodeProfile":
        """Return a node like this one that does not exist yet: empty, open and all available."""
        return msgspec.structs.replace(
            self, exists=False, available=dict(self.resources), jobs=set(), closed=False
        )


class JobContext(msgspec.Struct, gc=False):
    """A job's id, the cluster-wide values, and the one-off charges paid.

    It is under the selective limits in `counts_against`, and may exceed those in `lifted`.
    """

    job: str = ""
    shared: dict[str, Value] = {}
    paid: frozenset[object] = frozenset()
    counts_against: tuple[str, ...] = ()
    lifted: Container[str] = ()
