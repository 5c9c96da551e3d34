"""The one way to force nodes down and end the jobs on them.

The nodes are closed to new jobs first, and only then are their jobs read. So no job can arrive
between that look and the power-down. A node is spared if it has a job that must not end.
"""

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from more_itertools import map_reduce

from slurm_gcp.model.cluster import HOLDING_NODES, Job, Node
from slurm_gcp.model.errors import SlurmError, StateError
from slurm_gcp.nodes import comments
from slurm_gcp.nodes.requeue import requeue
from slurm_gcp.policy.take_down import Target, VmState, may_end, node_objection
from slurm_gcp.provision import vms
from slurm_gcp.provision.in_flight import claimed_by_others
from slurm_gcp.site import Site

log = logging.getLogger(__name__)


@dataclass(slots=True)
class TakenDown:
    nodes: list[str] = field(default_factory=list)
    # As they were on their nodes. Those that can be requeued are on their way to the queue.
    jobs: list[Job] = field(default_factory=list)
    # By node, why it was left up.
    spared: dict[str, str] = field(default_factory=dict)


def take_down(
    site: Site,
    targets: Mapping[str, Target],
    notice: Callable[[Job], str],
    *,
    agreed: Collection[int] = (),
) -> TakenDown:
    """Take the nodes down. `notice` gives what to tell a job, and `agreed` the jobs that may end.

    The caller then sets when the jobs start again, with `requeue.restart`.
    """
    if not targets:
        return TakenDown()
    slurm, result = site.slurm, TakenDown()
    replaced = _have_a_vm_again(site, targets)
    nodes = slurm.nodes(targets)
    for name, node in nodes.items():
        if why := replaced.get(name) or node_objection(targets[name], node):
            result.spared[name] = why
    nodes = {name: node for name, node in nodes.items() if name not in result.spared}
    closed_here = [name for name, node in nodes.items() if not node.out_of_service]
    _set_state(site, closed_here, "POWER_DOWN_ASAP", targets)

    jobs, busy = _jobs_to_end(site, nodes, targets, agreed)
    result.spared |= busy
    # They still power down when they are next idle.
    slurm.set_state([name for name in closed_here if name in busy], "UNDRAIN")
    nodes = {name: node for name, node in nodes.items() if name not in busy}
    if nodes:
        _end_jobs(site, jobs, nodes, targets, notice)
        result.jobs, result.nodes = jobs, _force_down(site, nodes, targets)
    return result


def _have_a_vm_again(site: Site, targets: Mapping[str, Target]) -> dict[str, str]:
    """Return the nodes that were thought to have no VM, but have one now or are getting one."""
    lost = [name for name, target in targets.items() if target.vm is VmState.LOST]
    if not lost:
        return {}
    resumed: set[str] = set()
    with suppress(StateError):
        resumed = claimed_by_others(site)
    found, _ = vms.of_nodes(site, lost)
    return {name: "a resume is working on it" for name in lost if name in resumed} | {
        vm.name: "it has a VM again" for vm in found if not vm.stopped and vms.is_ours(site, vm)
    }


def _jobs_to_end(
    site: Site, nodes: Mapping[str, Node], targets: Mapping[str, Target], agreed: Collection[int]
) -> tuple[list[Job], dict[str, str]]:
    """Return the jobs that end, and why each of the nodes that has another job is spared."""
    try:
        jobs = site.slurm.jobs(states=",".join(HOLDING_NODES)) if nodes else []
    except SlurmError as error:
        log.warning("Going on without Slurm's list of jobs: %s", error)
        return [], {
            name: "it may have a job"
            for name, node in site.slurm.nodes(nodes).items()
            if node.working and not targets[name].vm.ends_every_job
        }
    busy = {
        name: f"job {job.handle} is on it"
        for job in jobs
        for name in job.nodes
        if name in nodes and not may_end(targets[name], job, agreed)
    }
    going = nodes.keys() - busy.keys()
    ended = {job.whole_id for job in jobs if not going.isdisjoint(job.nodes)}
    return [job for job in jobs if job.whole_id in ended], busy


def _end_jobs(
    site: Site,
    jobs: Collection[Job],
    nodes: Mapping[str, Node],
    targets: Mapping[str, Target],
    notice: Callable[[Job], str],
) -> None:
    slurm, texts, takes_updates = site.slurm, map_reduce(jobs, notice), False
    with site.best_effort("tell the jobs"):
        for text, told in texts.items():
            for job in told:
                comments.notify(site, job, text)
        comments.tell(site, texts)
        takes_updates = True
    slurm.lend_addresses(nodes.values())
    # Otherwise a job would wait in COMPLETING for a slurmd that is gone.
    dead = [
        node
        for name, node in nodes.items()
        if targets[name].vm.ends_every_job and (node.working or node.marked_by_administrator)
    ]
    ended_by_down = {node.name for node in dead}
    requeueable = [job for job in jobs if job.requeueable]
    first = [
        job
        for job in requeueable
        if job.state == "CONFIGURING" or ended_by_down.isdisjoint(job.nodes)
    ]
    # Where we cannot set a start time, only a failed node makes Slurm 22.05 delay the job.
    if first and (takes_updates or slurm.delays_every_requeue):
        with site.best_effort("requeue the jobs"):
            requeue(site, first)
    for reason, names in map_reduce(
        dead,
        lambda node: (node.marked_by_administrator and node.reason) or targets[node.name].reason,
        lambda node: node.name,
    ).items():
        slurm.set_state(names, "DOWN", reason)


def _force_down(site: Site, nodes: Mapping[str, Node], targets: Mapping[str, Target]) -> list[str]:
    """Force down the nodes that are still closed, and that no administrator has marked since.

    An idle node starts to power down once it is closed, and may be serving a new job by now.
    """
    now = site.slurm.nodes(nodes)
    closed = [name for name, node in now.items() if node.out_of_service and not node.off]
    ours = [name for name in closed if not now[name].marked_by_administrator]
    _set_state(site, ours, "POWER_DOWN_FORCE", targets)
    return list(nodes)


def _set_state(
    site: Site, names: Collection[str], state: str, targets: Mapping[str, Target]
) -> None:
    for reason, alike in map_reduce(names, lambda name: targets[name].reason).items():
        site.slurm.set_state(alike, state, reason)
