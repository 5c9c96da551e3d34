"""Keeping what jobs have been told true."""

from collections.abc import Sequence

from more_itertools import map_reduce

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Job, JobsByNode
from slurm_gcp.nodes import comments, pauses, requeue
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

# A text, and the job to have it.
Notice = tuple[str, Job]


def plan(site: Site, snapshot: Snapshot) -> list[Step[Notice]]:
    jobs = snapshot.jobs
    started = (job for job in jobs if job.state == "RUNNING" and job.notice)
    notices = [("", job) for job in started if not job.notice.startswith(slurm_texts.OUTLASTS_VM)]
    if not snapshot.maybe_closed:
        closed = pauses.notices(site.config, snapshot.closed_reasons, jobs)
        notices += ((text, job) for text, told in closed.items() for job in told)
    queued = [request for request in snapshot.requests if request.queued]
    waiting = JobsByNode(job for job in jobs if queued and job.state == "CONFIGURING")
    for request in queued:
        text = f"{slurm_texts.QUEUED} as {request.name}. {request.note}"
        notices += ((text, job) for job in waiting.on(request.nodes))
    return [Step(notice) for notice in notices]


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Notice]]) -> None:
    comments.tell(site, map_reduce(steps, lambda s: s.subject[0], lambda s: s.subject[1]))


def plan_requeue_flags(site: Site, snapshot: Snapshot) -> list[Step[Job]]:
    """A resume that was killed may have left Requeue=1 on a job that had Requeue=0."""
    return [Step(job) for job in snapshot.jobs if requeue.needs_requeue_flag_back(job)]


def apply_requeue_flags(site: Site, snapshot: Snapshot, steps: Sequence[Step[Job]]) -> None:
    requeue.put_back_requeue_flag(site, (step.subject for step in steps))


TASK = Task("bring the jobs' comments up to date", plan, apply)
REQUEUE_FLAGS = Task("put back the jobs' Requeue flags", plan_requeue_flags, apply_requeue_flags)
