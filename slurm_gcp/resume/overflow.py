"""Keeping the number of resume processes down, since each takes memory while it waits its turn."""

from contextlib import suppress

from slurm_gcp import clock
from slurm_gcp.model.errors import StateError
from slurm_gcp.state.spool import Call
from slurm_gcp.state.store import State

MOST_RESUMES = 12
# Until then the nodes have no claim, and sync allows a resume twice as long to make one.
_GATHERS_FOR = 10


def gather(state: State, own: Call) -> Call:
    """Return this process's work. Past MOST_RESUMES, one process takes on the others' calls."""
    with suppress(StateError, OSError):
        if not _is_crowded(state):
            return own
        state.spool.put(own)
        with state.locks.exclusive("overflow", wait=False) as gathers:
            if not gathers:
                return Call(own.time, [], [])
            while clock.now() < own.time + _GATHERS_FOR and _is_crowded(state):
                clock.sleep(0.5)
        # After the lock, so that a call which found it taken is in the spool by now.
        calls = state.spool.take()
        nodes = dict.fromkeys(node for call in calls for node in call.nodes)
        jobs = {job.id: job for call in calls for job in call.jobs}
        return Call(calls[0].time if calls else own.time, [*nodes], [*jobs.values()])
    return own


def _is_crowded(state: State) -> bool:
    return sum(claim.alive for claim in state.locks.claims()) >= MOST_RESUMES
