"""Setting when requeued jobs start again."""

from collections.abc import Collection, Iterable, Mapping

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model.cluster import Job
from slurm_gcp.site import Site

# A job with a node that had registered is COMPLETING for about 11 s first.
_LONGEST_WAIT = 20


def requeue_other_parts(site: Site, jobs: Iterable[Job]) -> None:
    """Slurm requeues only the part of a heterogeneous job that lost a node, and runs the rest."""
    if leaders := {job.het_id for job in jobs if job.het_id and job.requeueable}:
        with site.best_effort("requeue the rest of a heterogeneous job"):
            site.slurm.requeue(leaders)


def restart(site: Site, jobs: Collection[Job], starts: Mapping[int, float]) -> list[Job]:
    """Replace Slurm's two-minute requeue delay, as soon as each job is back in the queue.

    `jobs` are as they were before their nodes were taken. They had started, so a time that
    their owner set with --begin has passed, and nothing of it is lost. Return them as they
    are in the queue.
    """
    waiting = {job.id: job for job in jobs if job.id in starts and job.requeueable}
    deadline = clock.monotonic() + _LONGEST_WAIT
    pause, restarted = 0.05, []
    while waiting:
        ids = {job.whole_id for job in waiting.values()}
        back, more = _requeued(waiting.values(), site.slurm.jobs(ids=ids))
        now = clock.now()
        for moment, some in map_reduce(back, lambda job: starts[job.id]).items():
            with site.best_effort("set when the requeued jobs start"):
                site.slurm.set_start(some, None if moment <= now else moment + 1)
        restarted += back
        for job in back:
            del waiting[job.id]
        if not more or clock.monotonic() > deadline:
            break
        clock.sleep(pause)
        pause = min(1, pause * 2)
    return restarted


def _requeued(before: Collection[Job], after: Iterable[Job]) -> tuple[list[Job], bool]:
    """Return the jobs that are back in the queue, and whether any is still on its way there."""
    restarts = {job.id: job.restarts for job in before}
    ours = [job for job in after if job.id in restarts]
    back = [job for job in ours if job.state == "PENDING" and job.restarts > restarts[job.id]]
    on_the_way = any(
        job.state in ("COMPLETING", "REQUEUED")
        or (job.holds_nodes and job.restarts == restarts[job.id])
        for job in ours
    )
    return back, on_the_way
