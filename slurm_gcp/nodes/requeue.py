"""Putting jobs back in the queue, in the place that they had, and setting when they start."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model.cluster import Job
from slurm_gcp.nodes import comments
from slurm_gcp.policy.after_failure import USUAL_DELAY
from slurm_gcp.site import Site

# A job with a node that had registered is COMPLETING for about 11 s first.
_LONGEST_WAIT = 20


def requeue(site: Site, jobs: Collection[Job]) -> None:
    """Requeue jobs before their nodes go, so that accounting does not record a node failure.

    All parts of a heterogeneous job go together. Slurm would otherwise run the rest without one.
    """
    # Such a job has not begun to run, so the reason for its Requeue=0 does not apply yet.
    if unwilling := [job for job in jobs if not job.may_requeue]:
        _set_requeue_flag(site, unwilling, allowed=True)
    # The others are requeued by Slurm when their nodes go, and that does clean them up.
    safe = (
        job
        for job in jobs
        if job.state != "CONFIGURING" or job.het_id or not site.slurm.requeue_breaks_gres
    )
    site.slurm.requeue(dict.fromkeys(job.het_id or job.handle for job in safe))


def restart(
    site: Site,
    jobs: Collection[Job],
    starts: Mapping[int, float | None],
    before_start: Callable[[Sequence[Job]], object] = lambda _: None,
) -> list[Job]:
    """Set when each job starts, as soon as it is back in the queue. None is Slurm's usual delay.

    `jobs` are as they were before their nodes were taken. They had started, so a time that their
    owner set with --begin has passed, and nothing of it is lost. Return them as they are now.
    """
    before, restarted = {job.id: job for job in jobs if job.requeueable}, []
    for back in _back_in_the_queue(site, before.values()):
        with site.best_effort("set when the requeued jobs start"):
            put_back_requeue_flag(site, back)
            _keep_priority(site, back, before)
            before_start(back)
            _set_starts(site, back, starts)
        restarted += back
    return restarted


def start_now(site: Site, jobs: Collection[Job]) -> None:
    site.slurm.set_start(jobs, None)


def release_held(site: Site, jobs: Collection[Job]) -> None:
    site.slurm.release(jobs)
    start_now(site, jobs)


def needs_requeue_flag_back(job: Job) -> bool:
    return bool(job.saved.no_requeue) and job.state != "CONFIGURING"


def put_back_requeue_flag(site: Site, jobs: Iterable[Job]) -> None:
    if changed := list(filter(needs_requeue_flag_back, jobs)):
        _set_requeue_flag(site, changed, allowed=False)


def _set_requeue_flag(site: Site, jobs: Collection[Job], *, allowed: bool) -> None:
    def comment(job: Job) -> str:
        values = job.saved._replace(no_requeue=int(allowed))
        return comments.rewritten(site, job, saved=values)

    ids = {job.id for job in jobs}
    with comments.editing(site):
        current = (job for job in site.slurm.job_records(jobs) if job.id in ids)
        for text, alike in map_reduce(current, comment).items():
            site.slurm.update_jobs(alike, Requeue=str(int(allowed)), AdminComment=text)


def _back_in_the_queue(site: Site, jobs: Iterable[Job]) -> Iterator[list[Job]]:
    waiting = {job.id: job for job in jobs}
    deadline, pause = clock.monotonic() + _LONGEST_WAIT, 0.05
    while waiting:
        now = site.slurm.jobs(ids={job.whole_id for job in waiting.values()})
        ours = [(job, job.restarts > waiting[job.id].restarts) for job in now if job.id in waiting]
        if back := [job for job, requeued in ours if requeued and job.state == "PENDING"]:
            yield back
        waiting = {
            job.id: waiting[job.id]
            for job, requeued in ours
            if job.state in ("COMPLETING", "REQUEUED") or (job.holds_nodes and not requeued)
        }
        if not waiting or clock.monotonic() > deadline:
            return
        clock.sleep(pause)
        pause = min(1, pause * 2)


def _keep_priority(site: Site, jobs: Sequence[Job], before: Mapping[int, Job]) -> None:
    """Slurm ranks a requeued job as if it were new. Undo that, where it does not stop aging."""

    def wanted(job: Job) -> int | None:
        had = before[job.id].priority
        if not job.priority or (job.priority == had and had > 1):
            return None
        highest = site.slurm.highest_computed_priority
        # If no factor has a weight, every job has priority 1, and the oldest comes first.
        return had if had > highest else 2 if highest == 1 else None

    for priority, alike in map_reduce(jobs, wanted).items():
        if priority:
            site.slurm.update_jobs(alike, Priority=str(priority))


def _set_starts(site: Site, jobs: Sequence[Job], starts: Mapping[int, float | None]) -> None:
    now = clock.now()

    def start(job: Job) -> float | None:
        # Slurm 22.05 has none for a job that is requeued before any of its nodes is up.
        has_delay = job.eligible is not None and job.eligible > now
        return starts.get(job.id) or (None if has_delay else now + USUAL_DELAY)

    for moment, alike in map_reduce(jobs, start).items():
        if moment:
            site.slurm.set_start(alike, None if moment <= now else moment + 1)
