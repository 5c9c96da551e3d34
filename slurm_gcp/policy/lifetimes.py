"""What Slurm must be told of VMs that will end at a known time.

A reservation that begins when the VM ends keeps off every job whose time limit runs past that. It
would keep off a job with no time limit too, so such a job is lent a limit until it has started.
"""

from collections.abc import Collection, Iterable, Mapping

from more_itertools import map_reduce

from slurm_gcp.model.cluster import Job, SlurmReservation
from slurm_gcp.model.slurm_texts import VM_ENDS

# By then sync has found the VM gone.
_RESERVATION_SECONDS = 600
# A lent limit leaves the job this long to start, and is renewed before it stops fitting.
_TIME_TO_START, _RENEW_WITHIN = 300, 60
# Should sync miss a few passes, the limit must not end the job.
_SHORTEST_LIMIT = 300


def reservations(ends: Mapping[str, float]) -> dict[str, SlurmReservation]:
    """Return them by name. VMs that end in the same minute share one.

    >>> list(reservations({"a": 130, "b": 150}).values())
    [SlurmReservation(name='slurm-gcp-vm-ends-120', nodes=('a', 'b'), start=120, end=720)]
    """
    by_minute = map_reduce(sorted(ends), lambda node: int(ends[node] // 60 * 60))
    return {
        (name := f"{VM_ENDS}{start}"): SlurmReservation(
            name, tuple(nodes), start, start + _RESERVATION_SECONDS
        )
        for start, nodes in by_minute.items()
    }


def limit_to_lend(job: Job, ends_of_free_nodes: Collection[float], now: float) -> int:
    """Return the minutes that a job should have in place of no limit, or 0 for no limit again."""
    lent = job.saved.lent_limit
    left = [end // 60 * 60 - now for end in ends_of_free_nodes]
    usable = [seconds for seconds in left if seconds >= _TIME_TO_START + _SHORTEST_LIMIT]
    if not (usable and job.state == "PENDING" and (job.lacks_nodes or lent)):
        return 0
    if lent and lent * 60 + _RENEW_WITHIN <= min(usable):
        return lent
    return int(min(usable) - _TIME_TO_START) // 60


def longest_waiting_limits(jobs: Iterable[Job]) -> dict[str, int]:
    """Return by partition the longest time limit, in seconds, of a job that waits for nodes."""
    limits = (
        (partition, job.time_limit)
        for job in jobs
        if job.time_limit and job.state == "PENDING" and job.lacks_nodes
        for partition in job.partition.split(",")
    )
    return dict(map_reduce(limits, lambda pair: pair[0], lambda pair: pair[1], max))


def outlasted_end(job: Job, ends: Mapping[str, float]) -> float | None:
    """Return when the first of a running job's VMs ends, if the job may run on past that."""
    first = min((ends[node] for node in job.nodes if node in ends), default=None)
    unlimited = job.time_limit is None or job.saved.lent_limit
    return first if first and (unlimited or (job.ends or 0) > first) else None
