"""What we remember between runs. Times are seconds since the epoch."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Job

EVERYWHERE = "*"


class Event(Struct, frozen=True):
    time: float
    invocation: str
    kind: str
    nodeset: str
    # A hostlist.
    nodes: str
    message: str
    detail: Mapping[str, Any] = {}


class Attempt(NamedTuple):
    """A bulk insert that was about to be sent, and whose end nobody has seen."""

    request_id: str
    invocation: str
    location: str
    # A hostlist.
    nodes: str
    operation: str | None
    started: float
    deadline: float


class Stop(NamedTuple):
    """No launches in a nodeset, or EVERYWHERE, until it is reopened."""

    nodeset: str
    kind: Literal["pause", "boot_failures"]
    reason: str
    since: float

    @property
    def cause(self) -> str:
        return "pause" if self.kind == "pause" else "stopped"

    @property
    def explanation(self) -> str:
        which = None if self.nodeset == EVERYWHERE else self.nodeset
        return slurm_texts.stop_explanation(self.reason, which, has_trials=self.kind != "pause")


class Need(NamedTuple):
    """What a refused job asked of the ledger."""

    scope: tuple[str, ...]
    resources: dict[str, int]
    pool: str


class Deferral(NamedTuple):
    """A job whose start we put off. With a `need`, it may start as soon as that fits."""

    job: int
    nodeset: str
    until: float
    need: Need | None = None

    def holds_back(self, job: Job) -> bool:
        """Whether the job's start is still the one that we set, and not its owner's."""
        return job.eligible is not None and abs(job.eligible - self.until) <= 2


class Usage(Struct, frozen=True, array_like=True):
    """The life of one VM. The names are those of the job that it was started for."""

    instance_id: str
    node: str
    nodeset: str
    zone: str
    machine_type: str
    model: str
    created: float
    job: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    exclusive: bool = False
    registered: float | None = None
    boot_failed: bool = False
    busy_seconds: float = 0
    # When it stopped costing money, and whether it has since ceased to exist.
    ended: float | None = None
    gone: bool = False
    # When the resume began that made it, if we saw that.
    asked: float | None = None
