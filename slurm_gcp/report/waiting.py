"""The pending jobs that wait because of us, and why."""

from collections.abc import Iterable, Iterator

from more_itertools import map_reduce

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.slurm_texts import Stated
from slurm_gcp.report import counts
from slurm_gcp.site import Site
from slurm_gcp.slurm import output
from slurm_gcp.sync.snapshot import Snapshot


def waiting_jobs(site: Site, snapshot: Snapshot) -> list[Json]:
    """Return an entry for each reason, the one with most jobs first."""
    blocked = dict(_blocked_nodesets(site, snapshot))
    deferrals = {deferral.job: deferral for deferral in site.state.deferrals.all()}

    def reason(job: Job) -> Stated | None:
        stated, later = slurm_texts.read(job.notice), (job.eligible or 0) > snapshot.now
        if job.saved.checksum and slurm_texts.waits_for(job.notice):
            return stated
        if later:
            put_off = job.id in deferrals and deferrals[job.id].holds_back(job)
            just_requeued = job.restarts and (job.eligible or 0) - (job.submitted or 0) <= 125
            return stated if put_off or just_requeued else None
        if not (job.lacks_nodes or job.reason in ("", "BeginTime")):
            return None
        partitions = (site.config.partitions.get(name) for name in job.partition.split(","))
        nodesets = [name for found in partitions if found for name in found.partition_nodeset]
        return next((blocked[name] for name in nodesets if name in blocked), None)

    return by_reason((job, reason(job)) for job in snapshot.jobs if job.state == "PENDING")


def by_reason(told: Iterable[tuple[Job, Stated | None]]) -> list[Json]:
    groups = map_reduce(
        ((job, why) for job, why in told if why),
        # The numbers in a limit's message differ from job to job.
        lambda pair: (pair[1].cause, slurm_texts.waits_for(pair[0].notice) or pair[1].message),
    )
    entries: list[Json] = [
        {
            "cause": pairs[0][1].cause,
            "reason": pairs[0][1].message,
            "never_fits": pairs[0][1].never_fits,
            "jobs": [job.handle for job, _ in pairs],
            "count": sum(output.task_count(job) for job, _ in pairs),
        }
        for pairs in groups.values()
    ]
    return sorted(entries, key=lambda entry: -entry["count"])


def _blocked_nodesets(site: Site, snapshot: Snapshot) -> Iterator[tuple[str, Stated]]:
    for cooldown in snapshot.cooldowns:
        if cooldown.kind == "cooldown":
            event = counts.failure_behind(site, cooldown)
            cause = Cause(event.detail["cause"]) if event else Cause.COOLDOWN
            words = f": {event.message}" if event else "."
            yield (
                cooldown.nodeset,
                Stated(cause, f"nodeset {cooldown.nodeset} is cooling down{words}"),
            )
    for nodeset, why in snapshot.closed_reasons.items():
        if stated := slurm_texts.read(slurm_texts.CLOSED + why):
            yield nodeset, stated._replace(message=f"nodeset {nodeset} is closed: {stated.message}")
