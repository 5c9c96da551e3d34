"""Why a job waits or a node was lost, in one word."""

from enum import Enum


class Cause(str, Enum):
    """The values are released: events, JSON and our texts in Slurm all carry them."""

    # A launch failed.
    STOCKOUT = "stockout"
    QUOTA = "quota"
    LIMIT = "limit"
    BUDGET = "budget"
    INVALID = "invalid"
    PERMISSION = "permission"
    CONFLICT = "conflict"
    TRANSIENT = "transient"
    OUT_OF_TIME = "out_of_time"
    CANCELLED = "cancelled"
    # A nodeset takes no launches.
    COOLDOWN = "cooldown"
    PAUSE = "pause"
    STOPPED = "stopped"
    WINDOW = "window"
    # The VMs that a job could use end before its time limit would.
    LIFETIME = "lifetime"
    REPLACEMENT = "replacement"
    # A node was lost, or is out of service.
    BOOT_FAILURE = "boot_failure"
    PREEMPTION = "preemption"
    VM_LOST = "vm_lost"
    RESUME_DIED = "resume_died"
    DRAIN = "drain"
    HOLD = "hold"
    NODE_DOWN = "node_down"

    def __str__(self) -> str:
        return self.value

    @property
    def kind(self) -> str:
        """Return the coarser word that the JSON of `resume` and `status` uses."""
        return _KINDS.get(self, self.value)


CAUSES = {cause.value: cause for cause in Cause}
CLOSED_NODESET = (Cause.PAUSE, Cause.STOPPED, Cause.WINDOW)

_KINDS = {
    Cause.BUDGET: "limit",
    Cause.PERMISSION: "invalid",
    Cause.OUT_OF_TIME: "transient",
    **dict.fromkeys((*CLOSED_NODESET, Cause.CANCELLED), "closed"),
}
