"""How long a launch may take."""

from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset

# Even when time is up, a call that is under way gets this long to finish.
_SHORTEST_WAIT = 30


class Deadlines(NamedTuple):
    """By the monotonic clock."""

    started: float
    # The last moment at which a new VM could still boot in time.
    launch: float
    # When Slurm gives up on the nodes.
    resume: float

    @classmethod
    def of(cls, nodeset: Nodeset, resume_timeout: int, started: float) -> "Deadlines":
        allowance = nodeset.boot_allowance
        if allowance is None:
            allowance = min(120, resume_timeout // 2)
        return cls(started, started + resume_timeout - allowance, started + resume_timeout)

    def left_to_launch(self) -> float:
        return max(self.launch - clock.monotonic(), 0)

    def wait_for_answer(self) -> float:
        return max(self.left_to_launch(), _SHORTEST_WAIT)

    def wait_for_operation(self) -> float:
        return max(self.resume - clock.monotonic(), _SHORTEST_WAIT)
