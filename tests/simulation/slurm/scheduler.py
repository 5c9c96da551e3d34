"""Slurm's two schedulers, for jobs that ask for nodes and CPUs."""

import math
from collections import Counter

from tests.simulation.slurm.records import ACTIVE

_CLOSED = {"DRAIN", "POWERING_DOWN", "POWER_DOWN", "INVALID_REG", "_UNAVAILABLE"}
_BACKFILL_WINDOW = 24 * 3600
_OUT_OF_SERVICE = (
    "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions"
)


def main_pass(slurm):
    """In order of priority. The first job that waits blocks its partition, with few exceptions."""
    blocked = set()
    for job in _queue(slurm):
        if job.components:
            continue
        if job.partition in blocked:
            job.reason = "Priority"
        elif not _try(slurm, job, {}) and job.reason in ("Resources", _OUT_OF_SERVICE):
            blocked.add(job.partition)


def backfill(slurm):
    """Start any job that fits, and that delays no job above it whose start can be foreseen."""
    planned, hopeless = {}, set()
    for job in _queue(slurm):
        kind = (job.array_id or job.id, job.excluded)
        if job.components:
            if job is job.components[0]:
                _try_together(slurm, job.components, planned)
        elif kind not in hopeless:
            reason = job.reason
            if not _try(slurm, job, planned):
                hopeless.add(kind)
                job.reason = reason if job.priority and reason != "None" else job.reason
                _plan(slurm, job, planned)


def _queue(slurm):
    """Yield the jobs that may start. The others are told why not."""
    pending = [job for job in slurm.jobs if job.state == "PENDING" and job.priority]
    for job in sorted(
        pending,
        key=lambda job: (-job.priority, job.submitted, job.array_id or job.id, job.task or 0),
    ):
        if job.state != "PENDING":
            continue
        if job.begin > slurm.now:
            job.reason = "BeginTime"
        elif job.throttle and _running_tasks(slurm)[job.array_id] >= job.throttle:
            job.reason = "JobArrayTaskLimit"
        else:
            job.reason = "None" if job.reason == "BeginTime" else job.reason
            yield job


def _running_tasks(slurm):
    return Counter(job.array_id for job in slurm.jobs if job.state in ACTIVE)


def suitable(slurm, job):
    """Return the nodes that could ever serve the job."""
    nodes = (slurm.nodes[name] for name in slurm.partitions[job.partition])
    return [
        node
        for node in nodes
        if node.cpus >= job.cpus_per_node
        and node.name not in job.excluded
        and set(job.features) <= set(node.features)
    ]


def _in_service(slurm, job, nodes):
    end = slurm.now + job.time_limit
    return [
        node
        for node in nodes
        if not (node.is_down or node.flags & _CLOSED or slurm.is_reserved(node, slurm.now, end))
    ]


def _choose(slurm, job, planned, taken=()):
    """Return the nodes for the job, or else None, having set its reason."""
    nodes = suitable(slurm, job)
    if len(nodes) < job.node_count or job.required & job.excluded:
        job.reason, job.priority = "BadConstraints", 0
        return None
    unreserved = [
        n for n in nodes if not slurm.is_reserved(n, slurm.now, slurm.now + job.time_limit)
    ]
    nodes = _in_service(slurm, job, nodes)
    if len(unreserved) < job.node_count or job.required - {node.name for node in nodes}:
        job.reason = "ReqNodeNotAvail"
        return None
    if len(nodes) < job.node_count:
        job.reason = _OUT_OF_SERVICE
        return None
    free = [
        node
        for node in nodes
        if node.free_cpus >= (node.cpus if job.exclusive else job.cpus_per_node)
        and "COMPLETING" not in node.flags
        and node not in taken
        and planned.get(node, math.inf) >= slurm.now + job.time_limit
    ]
    free.sort(
        key=lambda node: (
            node.name not in job.required,
            math.inf if "POWERED_DOWN" in node.flags and slurm.version < (23, 2) else node.weight,
            "POWERED_DOWN" in node.flags,
            "POWERING_UP" in node.flags,
        )
    )
    chosen = free[: job.node_count]
    if len(chosen) < job.node_count or job.required - {node.name for node in chosen}:
        job.reason = "Resources"
        return None
    return [node for node in nodes if node in chosen]


def _try(slurm, job, planned):
    if nodes := _choose(slurm, job, planned):
        slurm.place(job, nodes)
    return bool(nodes)


def _try_together(slurm, components, planned):
    chosen, taken = {}, []
    for job in components:
        waits = job.state != "PENDING" or not job.priority or job.begin > slurm.now
        chosen[job] = None if waits else _choose(slurm, job, planned, taken)
        if not chosen[job]:
            return
        taken += chosen[job]
    for job, nodes in chosen.items():
        slurm.place(job, nodes)


def _plan(slurm, job, planned):
    def free_at(node):
        ends = (other.started + other.time_limit for other in node.jobs)
        return max(ends, default=slurm.now)

    nodes = [node for node in _in_service(slurm, job, suitable(slurm, job)) if node not in planned]
    soonest = sorted(nodes, key=free_at)[: job.node_count]
    if len(soonest) == job.node_count and free_at(soonest[-1]) < slurm.now + _BACKFILL_WINDOW:
        planned |= dict.fromkeys(soonest, free_at(soonest[-1]))
