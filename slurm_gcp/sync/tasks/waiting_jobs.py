"""Keeping pending jobs off the nodes that their limits have no room for, and no others."""

from collections.abc import Sequence

from slurm_gcp.limits import kept_room, quota_ceilings, waiting
from slurm_gcp.limits.waiting import Waiting
from slurm_gcp.model.cluster import Job
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

_ROOM = "there is room under the limits"


def plan(site: Site, snapshot: Snapshot) -> list[Step[Waiting | Job]]:
    quota_ceilings.forget_changed(site)
    if not waiting.may_apply(site, snapshot.jobs):
        return []
    planned = waiting.plan(site)
    return [Step(planned), *_reported(planned)]


def apply(
    site: Site, snapshot: Snapshot, steps: Sequence[Step[Waiting | Job]]
) -> list[Step[Waiting | Job]]:
    planned = steps[0].subject
    assert isinstance(planned, Waiting)
    if not (planned.changes or planned.in_the_way):
        kept_room.save(site, planned.kept)
        return []
    # A resume may have restricted the same jobs since, so they are read again under the lock.
    done = waiting.update(site)
    for change in done.changes:
        if change.woken:
            site.record_for_job("admitted", change.job, change.nodeset, f"{_ROOM} now")
    if done.in_the_way:
        message = f"to power down, to make room under a limit: {hostlist.fold(done.in_the_way)}"
        site.record("retire", done.in_the_way, message)
    return _reported(done)


def _reported(result: Waiting) -> list[Step[Waiting | Job]]:
    woken = (change.job for change in result.changes if change.woken)
    return [Step(job, f"start job {job.handle}: {_ROOM}", job.handle) for job in woken]


TASK = Task("keep jobs waiting under the limits", plan, apply, json_key="jobs_woken")
