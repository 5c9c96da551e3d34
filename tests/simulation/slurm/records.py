"""What the controller knows."""

import math
from dataclasses import dataclass, field

ACTIVE = ("CONFIGURING", "RUNNING")


class Refused(Exception):
    """What real Slurm would refuse too, in its words."""


class NotModelled(BaseException):
    """Add it to the model, and to the contract tests. No `except Exception` may hide this."""


@dataclass(eq=False)
class Node:
    name: str
    cpus: int = 1
    memory: int = 1
    weight: int = 1
    features: tuple = ()
    partitions: tuple = ()
    is_down: bool = False
    flags: set = field(default_factory=set)
    reason: str = ""
    reason_time: float = 0
    address: str | None = None
    # Free text that `scontrol update` sets, such as Comment.
    texts: dict = field(default_factory=dict)
    # The CPUs of each job.
    jobs: dict = field(default_factory=dict)
    suspend_time: float = math.inf
    last_busy: float = 0
    # When ResumeProgram or SuspendProgram was called.
    power_time: float = 0
    # When the slurmd that runs now started, and when the one that last registered did.
    booted: float | None = None
    registered: float | None = None
    last_response: float = 0

    @property
    def free_cpus(self):
        return self.cpus - sum(self.jobs.values())

    @property
    def base(self):
        if self.is_down:
            return "DOWN"
        return "IDLE" if not self.jobs else "MIXED" if self.free_cpus else "ALLOCATED"


@dataclass(eq=False)
class Job:
    """A job, a component of a heterogeneous one, or a task of an array."""

    id: int
    partition: str
    name: str = "wrap"
    user: str = "root"
    account: str = ""
    qos: str = ""
    node_count: int = 1
    cpus_per_node: int = 1
    exclusive: bool = False
    features: tuple = ()
    required: frozenset = frozenset()
    excluded: frozenset = frozenset()
    batch: bool = True
    may_requeue: bool = True
    expedite: bool = False
    seconds: float = 0
    time_limit: float = math.inf
    array_id: int | None = None
    task: int | None = None
    throttle: int = 0
    # Until then a task shares one record, and its id, with its array's other waiting tasks.
    has_own_record: bool = True
    components: list = field(default_factory=list, repr=False)

    state: str = "PENDING"
    reason: str = "None"
    priority: int = 0
    fixed_priority: bool = False
    nice: int = 0
    nodes: list = field(default_factory=list, repr=False)
    # What squeue goes on showing after a requeue.
    stale_nodes: list = field(default_factory=list, repr=False)
    restarts: int = 0
    lost_a_node: bool = False
    submitted: float = 0
    begin: float = 0
    started: float | None = None
    running_since: float | None = None
    ended: float | None = None
    # While it is COMPLETING: the nodes that have yet to answer, and the state that follows.
    completing: list = field(default_factory=list, repr=False)
    next_state: str = ""
    admin_comment: str = ""
    comment: str = ""
    notices: list = field(default_factory=list)

    @property
    def shown_state(self):
        is_expediting = self.state == "PENDING" and self.expedite and self.lost_a_node
        return "EXPEDITING" if is_expediting else self.state

    @property
    def handle(self):
        if self.components:
            return f"{self.components[0].id}+{self.components.index(self)}"
        return str(self.id) if self.task is None else f"{self.array_id}_{self.task}"


@dataclass
class Reservation:
    name: str
    nodes: frozenset
    start: float
    end: float
    users: str = ""
    flags: str = ""


@dataclass(frozen=True)
class Run:
    """An accounting record. A job has one for each time that it was given nodes."""

    job: Job
    state: str
    nodes: tuple
    started: float
    # None if it never got past CONFIGURING.
    running_since: float | None
    ended: float
