"""What Slurm holds, as far as we care. Times are seconds since the epoch."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct

from slurm_gcp.model import drains, slurm_texts
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.drains import Author
from slurm_gcp.model.slurm_texts import BYGONE, RESUME_TIMEOUT

RUNNING_ON_NODES = ("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING")
HOLDING_NODES = ("CONFIGURING", *RUNNING_ON_NODES)
# A pending job with any other reason would wait even if it had nodes.
_ABOUT_NODES = (
    "Resources",
    "Priority",
    "ReqNodeNotAvail",
    "Nodes required",
    "NodeDown",
    "Cleaning",
    "No suitable topology unit",
)
# Slurm resends the signal that ends a job for ten seconds, and it would hit the job's next run.
SIGNAL_LINGERS = 15
# Between the controller's clock and the cloud's.
_CLOCK_SKEW = 5

_NOTHING_SAVED = slurm_texts.Saved()


class Node(Struct, frozen=True):
    name: str
    # The base state and its flags, in lower case.
    state: frozenset[str]
    reason: str = ""
    slurmd_started: float | None = None
    # False while Slurm would have to look its name up.
    has_address: bool = True
    instance_id: str = ""
    # Whether its reason is one of health_check_reasons.
    of_health_check: bool = False
    # Its places in topology.yaml, if it has been moved there since it last powered down.
    topology: str = ""

    @property
    def off(self) -> bool:
        # A job shows on a powered-down node for a second before ResumeProgram is called.
        return "powered_down" in self.state and not self.busy and not self.booting

    @property
    def booting(self) -> bool:
        return "powering_up" in self.state

    @property
    def wanted_up(self) -> bool:
        """Whether it is up, booting, or will be resumed on Slurm's next power-saving pass."""
        return self.up or self.booting or self.busy or "power_up" in self.state

    @property
    def going_down(self) -> bool:
        return "powering_down" in self.state

    @property
    def told_to_go(self) -> bool:
        """Whether it only looks up, until Slurm's next power-saving pass."""
        return "power_down" in self.state and not self.busy

    @property
    def up(self) -> bool:
        return self.state.isdisjoint(("powered_down", "powering_up", "powering_down"))

    @property
    def busy(self) -> bool:
        return not self.state.isdisjoint(("allocated", "mixed", "completing"))

    @property
    def working(self) -> bool:
        """Whether a job may be running there, as opposed to waiting for it to boot."""
        return self.busy and self.up

    @property
    def down(self) -> bool:
        return "down" in self.state

    @property
    def drained(self) -> bool:
        return "drain" in self.state or "fail" in self.state

    @property
    def out_of_service(self) -> bool:
        return not self.state.isdisjoint(("down", "drain", "fail"))

    @property
    def invalid(self) -> bool:
        return "invalid_reg" in self.state

    @property
    def timed_out(self) -> bool:
        return self.down and RESUME_TIMEOUT in self.reason

    def started_on(self, vm: Instance) -> bool:
        """Whether the slurmd that last registered started after this VM was made."""
        return (self.slurmd_started or 0) >= vm.created - _CLOCK_SKEW

    @property
    def marked_by(self) -> Author | None:
        """Say who set it down or drained it, if anybody has."""
        if not self.out_of_service:
            return None
        return drains.author_of(
            self.reason,
            drained=self.drained,
            invalid=self.invalid,
            of_health_check=self.of_health_check,
        )

    @property
    def marked_by_us(self) -> bool:
        return self.marked_by is Author.US

    @property
    def marked_by_administrator(self) -> bool:
        return self.marked_by is Author.PERSON

    @property
    def taken_down_by_us(self) -> bool:
        """Whether we gave it back to Slurm, and have done nothing to it since."""
        return slurm_texts.is_our_reason(self.reason) and not self.reason.startswith(BYGONE)

    @property
    def fault(self) -> str | None:
        """Return what Slurm or a health check found wrong with its VM, if anything."""
        # Under idle_on_node_suspend, a power-down takes the drain away and leaves its reason.
        if not self.reason or not (self.out_of_service or self.going_down):
            return None
        if self.marked_by in (Author.US, Author.PERSON):
            return None
        return self.reason if self.of_health_check else drains.slurms_finding(self.reason)


class NodeResources(Struct, frozen=True):
    """A node's size and use."""

    name: str
    cpus: int
    cpus_in_use: int
    memory_mb: int
    memory_in_use_mb: int
    gpus: int
    gpus_in_use: int
    features: tuple[str, ...]
    partitions: tuple[str, ...]


class Job(Struct, frozen=True):
    id: int
    # How to name it to scontrol. The bare number of an array would mean every task.
    handle: str
    state: str = "CONFIGURING"
    reason: str = ""
    partition: str = ""
    nodes: tuple[str, ...] = ()
    user: str = ""
    account: str = ""
    qos: str = ""
    array_id: int | None = None
    het_id: int | None = None
    batch: bool = True
    may_requeue: bool = True
    restarts: int = 0
    priority: int = 0
    batch_host: str = ""
    submitted: float | None = None
    eligible: float | None = None
    started: float | None = None
    ends: float | None = None
    time_limit: int | None = None
    admin_comment: str = ""
    name: str = ""
    reservation: str = ""
    # Whether the site would have a job requeued that has Requeue=0 and has not begun to run.
    may_requeue_unstarted: bool = False

    @property
    def rank(self) -> tuple[int, int]:
        """Return a key that sorts the jobs as Slurm would serve them, were none held by us."""
        return -(self.saved.priority or self.priority), self.array_id or self.whole_id

    @property
    def notice(self) -> str:
        """Return what we have told it."""
        return slurm_texts.our_text(self.admin_comment)

    @property
    def saved(self) -> slurm_texts.Saved:
        return slurm_texts.saved(self.admin_comment) or _NOTHING_SAVED

    @property
    def lacks_nodes(self) -> bool:
        """Whether Slurm's reason for its wait is about nodes."""
        # Slurm also says this of a job that has too few nodes while some are reserved for others.
        if self.reason == "Reservation":
            return not self.reservation
        return self.reason.startswith(_ABOUT_NODES)

    @property
    def is_folded(self) -> bool:
        """Whether it stands for several pending tasks of an array."""
        return "_[" in self.handle

    @property
    def whole_id(self) -> int:
        """Return the id that the parts of a heterogeneous job share."""
        return self.het_id or self.id

    @property
    def requeueable(self) -> bool:
        """Whether it goes back into the queue when it loses a node. Otherwise it ends."""
        unstarted = self.may_requeue_unstarted and self.state == "CONFIGURING"
        return self.batch and (self.may_requeue or unstarted)

    @property
    def holds_nodes(self) -> bool:
        return self.state in HOLDING_NODES


class JobsByNode:
    """Finds the jobs on a few nodes without going through every job."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs = list(jobs)
        self._places: dict[str, list[int]] = {}
        for place, job in enumerate(self._jobs):
            for node in job.nodes:
                self._places.setdefault(node, []).append(place)

    def on(self, nodes: Iterable[str]) -> list[Job]:
        """Return them in the order in which they were given."""
        places = {place for node in nodes for place in self._places.get(node, ())}
        return [self._jobs[place] for place in sorted(places)]


class SlurmReservation(Struct, frozen=True):
    name: str
    nodes: tuple[str, ...]
    start: float
    end: float


class Cooldown(NamedTuple):
    kind: str
    nodeset: str
    nodes: Collection[str]
    until: float

    @property
    def name(self) -> str:
        return f"slurm-gcp-{self.kind}-{self.nodeset}"


class ExpectedSize(NamedTuple):
    """What Slurm expects a node's slurmd to find."""

    cpus: int
    memory_mb: int
    gpus: int
