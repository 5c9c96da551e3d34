"""Lending a time limit to jobs that have none. The job's comment records it, to be taken back."""

from collections.abc import Collection

from more_itertools import map_reduce

from slurm_gcp.model.cluster import Job
from slurm_gcp.nodes import comments
from slurm_gcp.site import Site


def lend(site: Site, jobs: Collection[Job], minutes: int) -> None:
    """With 0, take the limit back. One that the job has been given since stays."""

    def change(job: Job) -> tuple[str, str | None]:
        is_ours = job.time_limit in (None, job.saved.lent_limit * 60)
        lent = minutes if is_ours and job.state == "PENDING" else 0
        comment = comments.rewritten(site, job, saved=job.saved._replace(lent_limit=lent))
        return comment, str(lent or "UNLIMITED") if is_ours else None

    ids, arrays = {job.id for job in jobs}, {job.array_id for job in jobs if job.is_folded}
    with comments.editing(site):
        current = (
            job
            for job in site.slurm.job_records(jobs)
            if job.id in ids or (job.array_id in arrays and job.state == "PENDING")
        )
        for (comment, limit), alike in map_reduce(current, change).items():
            site.slurm.update_jobs(
                alike, **({"TimeLimit": limit} if limit else {}), AdminComment=comment
            )
