"""Writing on pending jobs which nodes they must stay off, and taking that off again."""

from collections.abc import Sequence

from more_itertools import map_reduce

from slurm_gcp.nodes import comments
from slurm_gcp.policy.job_restrictions import Change
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.slurm.controller import slurm_time


def write(site: Site, changes: Sequence[Change]) -> None:
    """Update like jobs together. The caller has read them under `comments.editing`."""

    def terms(change: Change) -> tuple[frozenset[str] | None, str, int | None]:
        comment = comments.rewritten(site, change.job, text=change.text, saved=change.saved)
        return change.excluded, comment, change.start

    # Where the site takes no notices, a change of text alone changes nothing.
    real = (change for change in changes if terms(change) != (None, change.job.admin_comment, None))
    for (excluded, comment, start), jobs in map_reduce(real, terms, lambda c: c.job).items():
        fields = {"AdminComment": comment}
        fields |= {} if excluded is None else {"ExcNodeList": hostlist.fold(excluded)}
        fields |= {} if start is None else {"StartTime": slurm_time(start or None)}
        site.slurm.update_jobs(jobs, **fields)
    # That update has ended the hold for BadConstraints, and Slurm has ranked the job afresh.
    held = (change for change in changes if change.priority)
    for priority, jobs in map_reduce(held, lambda c: c.priority, lambda c: c.job).items():
        if priority > site.slurm.highest_computed_priority:
            site.slurm.update_jobs(jobs, Priority=str(priority))
