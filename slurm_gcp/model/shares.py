"""Which job held how much of which VM. Times are seconds since the epoch."""

from collections.abc import Mapping
from typing import NamedTuple

# The end of what has not ended. It is a number so that it can be part of a key.
OPEN = 1e12


class Size(NamedTuple):
    cpus: float
    memory_mb: float
    gpus: float


class Payer(NamedTuple):
    job: str
    user: str
    account: str
    partition: str


class Allocation(NamedTuple):
    """A job as Slurm remembers it, which is for MinJobAge after its end."""

    id: int
    payer: Payer
    state: str
    nodes: tuple[str, ...]
    # While a job is completing, `nodes` has only those that it has yet to leave.
    node_count: int
    total: Size
    submitted: float
    started: float
    # None until it has ended.
    ended: float | None
    time_limit: int | None = None
    # The part of each node that it holds, from 0 to 1, once that has been worked out.
    fractions: Mapping[str, float] | None = None
    exclusive: bool = False


class Meter(NamedTuple):
    """A VM, as far as sharing out its cost goes."""

    instance_id: str
    node: str
    nodeset: str
    zone: str
    machine_type: str
    model: str
    # The job that it was started for.
    job: str
    user: str
    account: str
    partition: str
    exclusive: bool
    created: float
    registered: float | None
    # When the boot ended that this job pays for. None while that goes on.
    ready: float | None
    ended: float | None
    # Its price now.
    hourly: float | None
    # For a VM that an earlier release started and charged whole: its busy seconds.
    inherited: float | None


class Share(NamedTuple):
    """A time in which a job paid a constant `fraction` of a VM with a constant price."""

    ended: float
    instance_id: str
    job: str
    user: str
    account: str
    partition: str
    started: float
    # It is less than `held` when jobs between them hold more than the whole.
    fraction: float
    held: float
    hourly: float | None
    nodeset: str
    exclusive: bool

    @property
    def payer(self) -> Payer:
        return Payer(self.job, self.user, self.account, self.partition)
