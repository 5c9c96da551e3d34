"""The room that is kept for pending jobs, so that a newcomer which ranks lower cannot take it."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from slurm_gcp.limits import charging
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.launch import Kept
from slurm_gcp.policy import charges
from slurm_gcp.site import Site
from slurm_gcp.state.ledger import Entry, Ledger

_NOTE = "kept_room"
# Sync renews it on every pass. If sync stops, room is not kept for jobs that may be long gone.
_MAX_AGE = 120
OWNER = "pending jobs"

# With what one of its nodes counts for.
KeptCharge = tuple[Kept, dict[str, int]]


def save(site: Site, kept: Sequence[Kept]) -> None:
    if kept or site.state.notes.get(_NOTE):
        site.state.notes.put(_NOTE, kept)


def every(site: Site) -> list[Kept]:
    return site.state.notes.read(_NOTE, list[Kept], _MAX_AGE) or []


def read(site: Site, launching: Collection[Job]) -> list[KeptCharge]:
    """Return the room of the jobs that still want it, and that outrank one of these."""
    lowest = max((job.rank for job in launching if not job.saved.checksum), default=None)
    ahead = [kept for kept in every(site) if lowest and kept.rank < lowest]
    with suppress(SlurmError):
        if ahead:
            jobs = site.slurm.jobs(ids={kept.job for kept in ahead})
            pending = {job.id for job in jobs if job.state == "PENDING"}
            # One that Slurm has just placed may not have asked for its room yet.
            placed = {node for job in jobs if job.state == "CONFIGURING" for node in job.nodes}
            ahead = [
                kept if kept.job in pending else kept._replace(nodes=tuple(placed & {*kept.nodes}))
                for kept in ahead
            ]
    names = {kept.nodeset for kept in ahead} & site.config.nodeset.keys()
    charge = {name: charging.usual_charge(site, site.config.nodeset[name]) for name in names}
    return [(kept, charge[kept.nodeset]) for kept in ahead if kept.nodeset in charge]


def placeholders(ledger: Ledger, kept_room: Iterable[KeptCharge], job: Job | None) -> list[Entry]:
    """Return the room that this job must leave. One that we restricted is on nodes meant for it."""
    if job is None or job.saved.checksum:
        return []
    entries = []
    for kept, charge in kept_room:
        if kept.rank < job.rank and (count := len({*kept.nodes} - ledger.known_keys(kept.nodes))):
            resources = {name: amount * count for name, amount in charge.items()}
            key = f"{kept.job}/{kept.nodeset}"
            entries.append(Entry(key, OWNER, kept.scope, charges.ON_DEMAND, resources))
    return entries
