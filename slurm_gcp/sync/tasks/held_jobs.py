"""Releasing the jobs that Slurm held because a Prolog failed. Their next VM will be another."""

from collections.abc import Sequence

from more_itertools import partition

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Job
from slurm_gcp.nodes import comments, requeue
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

_HELD = "launch failed requeued held"
_HELD_FOR_GOOD = "launch failure limit exceeded requeued held"
# The fault may be the job's own, and each try costs a VM.
_MOST_RELEASES = 5
_EVENT = "hold_lifted"


def held(site: Site, snapshot: Snapshot) -> tuple[list[Job], list[Job]]:
    """Return the held jobs that need a person, and those that get another try."""
    jobs = [
        job
        for job in snapshot.jobs
        if job.state == "PENDING" and job.reason in (_HELD, _HELD_FOR_GOOD)
        if site.config.partitions.keys() >= {*job.partition.split(",")}
    ]
    tries = site.state.events.count_by_job(_EVENT, [job.id for job in jobs], 0) if jobs else {}
    given_up, again = partition(
        lambda job: job.reason == _HELD and tries.get(job.id, 0) < _MOST_RELEASES, jobs
    )
    return list(given_up), list(again)


def plan(site: Site, snapshot: Snapshot) -> list[Step[Job]]:
    _, again = held(site, snapshot)
    return [
        Step(job, f"release job {job.handle}: Slurm held it when its launch failed")
        for job in again
    ]


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Job]]) -> None:
    jobs = [step.subject for step in steps]
    comments.tell(site, {f"{slurm_texts.LOST_A_NODE}its Prolog or launch failed there": jobs})
    requeue.release_held(site, jobs)
    for job in jobs:
        site.record_for_job(_EVENT, job, "", "released from the hold that followed a failed launch")


TASK = Task("release the jobs that a failed Prolog held", plan, apply)
