"""Telling Slurm, and the jobs, when VMs will end."""

from collections.abc import Sequence
from contextlib import suppress

from more_itertools import map_reduce
from msgspec import structs

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.limits.reservations import named_reservations
from slurm_gcp.model import labels
from slurm_gcp.model.cluster import Job, SlurmReservation
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.slurm_texts import OUTLASTS_VM, VM_ENDS
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import comments, time_limits
from slurm_gcp.policy import lifetimes
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task


def vm_ends(site: Site, snapshot: Snapshot) -> dict[str, float]:
    """Return by node when its VM will end, for those that will."""
    catalog, by_nodeset, by_reservation = site.cloud.catalog, {}, {}
    for nodeset in managed_nodesets(site.config):
        with suppress(CloudError):
            if nodeset.future_reservation:
                future = catalog.future_reservation(nodeset.future_reservation)
                by_nodeset[nodeset.nodeset_name] = future.end
    for name, zone in named_reservations(site):
        with suppress(CloudError):
            reservation = catalog.reservation(name, zone, quiet=True)
            by_reservation[reservation.short_name, zone] = reservation.ends
    ends = {}
    for vm in snapshot.all_instances():
        moments = [vm.ends]
        if used := vm.labels.get(labels.RESERVATION):
            moments.append(by_nodeset.get(site.nodeset_name(vm.name)))
            # Any other VM outlives its reservation.
            if vm.model == "RESERVATION_BOUND":
                moments.append(by_reservation.get((used, vm.zone)))
        if any(moments) and not vm.stopped and vm.name in snapshot.nodes:
            ends[vm.name] = min(filter(None, moments))
    return ends


def _free_nodes_by_partition(site: Site, snapshot: Snapshot) -> dict[str, dict[str, float]]:
    """Return when the VMs end that have room for a job. The site's own partitions count too."""
    free = {
        name: end
        for name, end in vm_ends(site, snapshot).items()
        if not ((node := snapshot.nodes[name]).out_of_service or node.going_down)
        if "allocated" not in node.state
    }
    found: dict[str, dict[str, float]] = {}
    for name, resources in site.slurm.nodes_with_resources()[1].items() if free else ():
        for partition in resources.partitions if name in free else ():
            found.setdefault(partition, {})[name] = free[name]
    return found


def ending_too_soon(site: Site, snapshot: Snapshot) -> set[str]:
    """Return the free nodes that a waiting job could have, if their VMs lasted longer."""
    longest = lifetimes.longest_waiting_limits(snapshot.jobs)
    free = _free_nodes_by_partition(site, snapshot) if longest else {}
    return {
        name
        for partition, seconds in longest.items()
        for name, end in free.get(partition, {}).items()
        if snapshot.now + seconds > end
    }


def plan_reservations(site: Site, snapshot: Snapshot) -> list[Step[SlurmReservation]]:
    there = {held.name: held for held in snapshot.reservations if held.name.startswith(VM_ENDS)}
    ends = vm_ends(site, snapshot)
    if snapshot.unreachable:
        ends = {node: held.start for held in there.values() for node in held.nodes} | ends
    wanted = lifetimes.reservations(ends)
    steps = [Step(structs.replace(there[name], nodes=())) for name in there.keys() - wanted.keys()]
    for name, held in wanted.items():
        if held.end > snapshot.now and (name not in there or {*there[name].nodes} != {*held.nodes}):
            words = f"the VMs of {hostlist.fold(held.nodes)} end at {clock_time(held.start)}"
            steps.append(Step(held, "" if name in there else f"tell Slurm that {words}"))
    return steps


def apply_reservations(
    site: Site, snapshot: Snapshot, steps: Sequence[Step[SlurmReservation]]
) -> None:
    for held in (step.subject for step in steps):
        if held.nodes:
            start = held.start if held.start > snapshot.now + 5 else None
            site.slurm.reserve(held.name, held.nodes, start=start, end=held.end)
        else:
            site.slurm.unreserve(held.name)


def plan_time_limits(site: Site, snapshot: Snapshot) -> list[Step[tuple[int, Job]]]:
    jobs = [
        job
        for job in snapshot.jobs
        if job.saved.lent_limit or (job.state == "PENDING" and job.time_limit is None)
    ]
    free = _free_nodes_by_partition(site, snapshot) if jobs else {}
    steps = []
    for names, alike in map_reduce(jobs, lambda job: job.partition).items():
        ends = {end for name in names.split(",") for end in free.get(name, {}).values()}
        limits = ((lifetimes.limit_to_lend(job, ends, snapshot.now), job) for job in alike)
        steps += [Step((limit, job)) for limit, job in limits if limit != job.saved.lent_limit]
    return steps


def apply_time_limits(site: Site, _: Snapshot, steps: Sequence[Step[tuple[int, Job]]]) -> None:
    by_limit = map_reduce(steps, lambda step: step.subject[0], lambda step: step.subject[1])
    # Those that get theirs back come first.
    for minutes in sorted(by_limit):
        time_limits.lend(site, by_limit[minutes], minutes)


def plan_warnings(site: Site, snapshot: Snapshot) -> list[Step[tuple[str, Job]]]:
    running = [job for job in snapshot.jobs if job.state == "RUNNING"]
    ends, steps = vm_ends(site, snapshot) if running else {}, []
    for job in running:
        warned = job.notice.startswith(OUTLASTS_VM)
        end = lifetimes.outlasted_end(job, ends) if ends else None
        if end and not warned and site.config.admin_comment != "off":
            fate = "is requeued" if job.requeueable else "ends"
            text = (
                f"{OUTLASTS_VM} at {clock_time(end)}. If the job is still running then, it {fate}."
            )
            steps.append(Step((text, job)))
        elif warned and not end and not snapshot.unreachable:
            steps.append(Step(("", job)))
    return steps


def apply_warnings(site: Site, _: Snapshot, steps: Sequence[Step[tuple[str, Job]]]) -> None:
    texts = map_reduce(steps, lambda step: step.subject[0], lambda step: step.subject[1])
    comments.tell(site, texts)
    for text, job in (step.subject for step in steps if step.subject[0]):
        site.record_for_job("warned", job, site.nodeset_name(job.nodes[0]), text)
        comments.notify(site, job, text)


RESERVATIONS = Task("tell Slurm when VMs end", plan_reservations, apply_reservations)
TIME_LIMITS = Task("let jobs with no time limit start", plan_time_limits, apply_time_limits)
WARNINGS = Task("warn the jobs that may outlast their VMs", plan_warnings, apply_warnings)
