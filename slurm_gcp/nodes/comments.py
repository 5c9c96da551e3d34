"""Telling jobs why they wait, in their AdminComment."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.slurm_texts import Saved
from slurm_gcp.site import Site


@contextmanager
def editing(site: Site) -> Iterator[None]:
    """Keep our other processes from writing between a read of some comments and their update.

    A comment is written whole, and it holds the values that a job is to get back.
    """
    with site.state.locks.exclusive("comments", wait=True):
        yield


def rewritten(site: Site, job: Job, *, text: str | None = None, saved: Saved | None = None) -> str:
    """Return the job's comment with our text or its saved values replaced, as the site wants it."""
    text = "" if site.config.admin_comment == "off" else text
    # Saved values are written even then, or a job would lose its owner's own for good.
    comment = (_ready(site, job) if text or any(saved or ()) else job).admin_comment
    comment = comment if text is None else slurm_texts.with_our_text(comment, text)
    return comment if saved is None else slurm_texts.with_saved(comment, saved)


def tell(site: Site, texts: Mapping[str, Iterable[Job]]) -> None:
    """Give each job its text, or with an empty one take ours out.

    A job that has been requeued since the caller saw it keeps the text that says why.
    """
    wanted = {
        _record_key(job): (job, "" if site.config.admin_comment == "off" else text)
        for text, jobs in texts.items()
        for job in jobs
        if rewritten(site, job, text=text) != job.admin_comment
    }
    if not wanted or site.dry_run:
        return
    with editing(site):
        changes = []
        for job in site.slurm.job_records(job for job, _ in wanted.values()):
            pending_array = (job.array_id or 0) if job.state == "PENDING" else 0
            seen, text = wanted.get((job.id, 0)) or wanted.get((0, pending_array)) or (None, "")
            if seen and (seen.is_folded or job.restarts == seen.restarts):
                changes.append((text, _ready(site, job) if text else job))
        for text, jobs in map_reduce(changes, lambda pair: pair[0], lambda pair: pair[1]).items():
            site.slurm.set_admin_comment(jobs, text)


def notify(site: Site, job: Job, text: str) -> None:
    """Print a line on the terminal of an srun or salloc."""
    if not job.batch:
        site.slurm.notify(job, text)


def _ready(site: Site, job: Job) -> Job:
    """Where the site expects JSON, and has written none yet, put our parts in an object."""
    theirs = slurm_texts.with_saved(slurm_texts.with_our_text(job.admin_comment, ""), Saved())
    if theirs or site.config.admin_comment == "text":
        return job
    comment = slurm_texts.with_saved(slurm_texts.with_our_text("{}", job.notice), job.saved)
    return replace(job, admin_comment=comment)


def _record_key(job: Job) -> tuple[int, int]:
    """squeue shows an array's pending tasks as one job, even if their comments differ."""
    return (0, job.array_id or job.id) if job.is_folded else (job.id, 0)
