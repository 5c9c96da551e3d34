"""Keeping what jobs have been told true."""

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import JobsByNode
from slurm_gcp.nodes import pauses
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot


def update(site: Site, snapshot: Snapshot) -> None:
    started = [
        j for j in snapshot.jobs if j.state == "RUNNING" and slurm_texts.our_text(j.admin_comment)
    ]
    if started:
        # Read again, since this pass may just have requeued one and told it why.
        site.slurm.set_admin_comment(
            site.slurm.jobs(states="RUNNING", ids=[job.id for job in started]), ""
        )
    if not snapshot.maybe_closed:
        pauses.tell_waiting_jobs(site, snapshot.closed_reasons, snapshot.jobs)
    queued = [(group, each) for group in snapshot.groups for each in group.requests if each.queued]
    waiting = JobsByNode(job for job in snapshot.jobs if queued and job.state == "CONFIGURING")
    for group, request in queued:
        text = f"{slurm_texts.QUEUED} as {group.name}. {request.trouble}"
        site.slurm.set_admin_comment(waiting.on(request.nodes), text)
