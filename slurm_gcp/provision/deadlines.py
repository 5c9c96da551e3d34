"""How long a launch may take, given how long the cloud's inserts have been taking."""

import math
from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.state.memory import Notes

# Even when time is up, a call that is under way gets this long to finish.
_SHORTEST_WAIT = 30
# Even if no VM could boot in time, a launch may try for this long. Otherwise a short ResumeTimeout,
# or one very slow day, would keep every later launch from trying.
_FIRST_TRY_WITHIN = 10
_INSERTS_REMEMBERED, _REMEMBERED_FOR = 5, 86400
# A try is its insert, and then a look at which VMs exist.
_TRY_PER_INSERT = 1.15


def boot_allowance(nodeset: Nodeset, resume_timeout: int) -> int:
    if nodeset.boot_allowance is None:
        return min(120, resume_timeout // 2)
    return nodeset.boot_allowance


class InsertTimes:
    """How long a nodeset's inserts take. Resumes share what they measure through a note."""

    def __init__(self, notes: Notes, nodeset: str) -> None:
        self._notes = notes
        self._key = f"insert_seconds/{nodeset}"
        self._longest = 0.0

    def add(self, seconds: float, *, succeeded: bool) -> None:
        self._longest = max(self._longest, seconds)
        # A failure can be quick, and says too little about the next launch.
        if succeeded:
            self._notes.put(self._key, [*self._recent(), round(seconds, 1)][-_INSERTS_REMEMBERED:])

    def expected(self) -> float:
        from statistics import median  # Slow to import, and sync loads this module too.

        return max(self._longest, median(self._recent() or [0]))

    def _recent(self) -> list[float]:
        return list(self._notes.get(self._key, max_age=_REMEMBERED_FOR) or ())


class Deadlines(NamedTuple):
    """By the monotonic clock."""

    started: float
    # When Slurm gives up on the nodes.
    resume: float
    boot_seconds: int
    inserts: InsertTimes

    @classmethod
    def of(
        cls, nodeset: Nodeset, resume_timeout: int, started: float, inserts: InsertTimes
    ) -> "Deadlines":
        allowance = boot_allowance(nodeset, resume_timeout)
        return cls(started, started + resume_timeout, allowance, inserts)

    def left_to_launch(self) -> float:
        """Return for how long an insert may still be started, if its VMs are to boot in time."""
        last_moment = self.resume - self.boot_seconds - self.inserts.expected()
        return max(last_moment - clock.monotonic(), 0)

    def may_start(self) -> bool:
        first_try_until = min(self.started + _FIRST_TRY_WITHIN, self.resume)
        return clock.monotonic() < first_try_until or self.left_to_launch() > 0

    def tries_left(self) -> float:
        """Return how many more tries can be started, one after another."""
        left, seconds = self.left_to_launch(), self.inserts.expected() * _TRY_PER_INSERT
        if not left:
            return 0
        return 1 + left // seconds if seconds else math.inf

    def wait_for_answer(self) -> float:
        return max(self.left_to_launch(), _SHORTEST_WAIT)

    def wait_for_operation(self) -> float:
        return max(self.resume - clock.monotonic(), _SHORTEST_WAIT)
