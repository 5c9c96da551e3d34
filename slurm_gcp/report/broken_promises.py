"""Faults that strand jobs or burn money while every single node looks in order."""

import os
from collections.abc import Iterator

from more_itertools import map_reduce

from slurm_gcp.config.names import managed_nodesets, nodeset_of
from slurm_gcp.model import labels
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.text import counted, duration, some_of
from slurm_gcp.nodes import disagreements
from slurm_gcp.policy.boots import TOO_LATE
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import held_jobs

# The kind that `status` gives it, and the message.
Problem = tuple[str, str]

_LATELY = 1800
_TOO_OFTEN = 3


def broken_promises(site: Site, snapshot: Snapshot) -> Iterator[Problem]:
    for find in (_vms_out_of_sight, _disagreements, _handover, _late_launches, _stuck_jobs):
        yield from find(site, snapshot)


def _vms_out_of_sight(site: Site, snapshot: Snapshot) -> Iterator[Problem]:
    for former in snapshot.former:
        if names := {vm.name for vm in former.instances if not vm.stopping}:
            yield (
                "former",
                f"The VMs {hostlist.fold(names)} were made for {former.settings.identity}. Each is "
                "deleted when Slurm powers its node down, or by `slurm-gcp suspend`.",
            )
        if names := {vm.name for vm in former.unproven}:
            yield (
                "former",
                f"The VMs {hostlist.fold(names)} were made for {former.settings.identity}, and "
                "have not registered with this controller. If it was renamed, remove their "
                f"{labels.CONTROLLER} label. If not, run `slurm-gcp sync --forget-old-vms`.",
            )
    serving = [
        name
        for name, vm in snapshot.foreign_vms.items()
        if not vm.stopped and name not in snapshot.instances and nodeset_of(site.config, name)
        if (node := snapshot.nodes.get(name)) and node.up
    ]
    if serving:
        yield (
            "foreign",
            f"The nodes {hostlist.fold(serving)} are up, but their VMs lack our labels or name "
            "another controller, so we will never delete them. See `slurm-gcp doctor`.",
        )


def _disagreements(site: Site, snapshot: Snapshot) -> Iterator[Problem]:
    if left := [node.name for node in disagreements.left(site, snapshot.nodes.values())]:
        words = f"Slurm has {hostlist.fold(left)}, which the configuration does not."
        yield "nodes", f"{words} {disagreements.REGENERATE}"
    for nodeset in managed_nodesets(site.config) if snapshot.nodes else ():
        can_tell = nodeset.region not in snapshot.unreachable
        if can_tell and (why := disagreements.too_small(site, nodeset)):
            yield "nodes", f"Nodeset {nodeset.nodeset_name} cannot launch: {why}"


def _handover(site: Site, snapshot: Snapshot) -> Iterator[Problem]:
    path = site.state.handover.path
    if len(site.slurm.conf.controllers) < 2 or snapshot.last_pass is None:
        return
    if not (path and os.path.exists(path)):  # noqa: PTH110 (Path's can raise)
        yield (
            "handover",
            "Nothing can be handed to the other controller, so a takeover would forget the "
            "waiting jobs. Let the slurm user write in StateSaveLocation.",
        )


def _late_launches(site: Site, snapshot: Snapshot) -> Iterator[Problem]:
    since, lately = snapshot.now - _LATELY, f"in the last {duration(_LATELY)}"
    fix = "Raise ResumeTimeout, or shorten the list of fallbacks."
    for nodeset, _, excuse, count in site.state.boots.recent(since):
        if excuse == TOO_LATE:
            yield (
                "late",
                f"Nodeset {nodeset} got {counted(count, 'VM')} too late to boot {lately}. {fix}",
            )
    for name in site.config.nodeset:
        events = site.state.events.of_nodeset(name, since)
        launches = {
            event.invocation
            for event in events
            if event.kind == "released" and event.detail.get("cause") == Cause.OUT_OF_TIME
        }
        if len(launches) >= _TOO_OFTEN:
            yield (
                "late",
                f"{len(launches)} launches of nodeset {name} ran out of time {lately}. {fix}",
            )


def _stuck_jobs(site: Site, snapshot: Snapshot) -> Iterator[Problem]:
    given_up, _ = held_jobs.held(site, snapshot)
    if given_up:
        handles = [job.handle for job in given_up]
        yield (
            "held",
            f"Slurm holds job {some_of(handles)} after repeated Prolog or launch failures. "
            f"Fix the cause, then run `scontrol release {handles[0]}`.",
        )
    jobs = {job.id: job for job in snapshot.jobs if job.restarts and job.state != "RUNNING"}
    since = snapshot.now - _LATELY
    counts = site.state.events.count_by_job("released", jobs, since) if jobs else {}
    often = [jobs[job].handle for job, count in counts.items() if count >= _TOO_OFTEN]
    for words, handles in map_reduce(often, lambda handle: _loop(site, handle, since)).items():
        if words:
            lately = f"{_TOO_OFTEN} times or more in the last {duration(_LATELY)}"
            yield (
                "loop",
                f"Job {some_of(handles)} {words} {lately}. See `slurm-gcp why {handles[0]}`.",
            )


def _loop(site: Site, job: str, since: float) -> str | None:
    """A stockout is tried again after each cooldown. These two should not come round again."""
    events = [event for event in site.state.events.of_job(job) if event.time >= since]
    if len({event.invocation for event in events if event.kind == "rolled_back"}) >= _TOO_OFTEN:
        return "has had VMs made and deleted unused"
    refusals = {event.invocation for event in events if event.detail.get("cause") == Cause.LIMIT}
    return "has been given nodes and refused by a limit" if len(refusals) >= _TOO_OFTEN else None
