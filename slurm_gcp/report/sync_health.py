"""Whether sync is running, and doing its work."""

from contextlib import suppress
from typing import NamedTuple

from slurm_gcp.model.errors import SlurmError
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state.store import State
from slurm_gcp.sync.run import LAST_GOOD_PASS, LAST_PASS

# Ten passes of the timer.
_OVERDUE = 300


class SyncHealth(NamedTuple):
    """The seconds since the last pass, and since the last one with no problem."""

    last: float | None
    last_good: float | None

    @classmethod
    def of(cls, state: State, now: float) -> "SyncHealth":
        moments = map(state.notes.get, (LAST_PASS, LAST_GOOD_PASS))
        return cls(*(None if moment is None else now - moment for moment in moments))

    @property
    def stopped(self) -> bool:
        return self.last is None or self.last > _OVERDUE

    @property
    def healthy(self) -> bool:
        return self.last_good is not None and self.last_good <= _OVERDUE


def left_to(slurm: Slurm) -> str | None:
    """Name the controller that syncs, if this one only stands by."""
    with suppress(SlurmError):
        return slurm.standing_by()
    return None
