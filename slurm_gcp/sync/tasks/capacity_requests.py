"""Removing the requests for VMs that have failed, or are no longer wanted."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gcp.config.names import node_number, nodeset_of
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model import labels
from slurm_gcp.model.capacity_request import CapacityRequest, queued_nodes
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.provision import delete
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task


class Ending(NamedTuple):
    """A request to remove, and the nodes that go back to Slurm with it."""

    request: CapacityRequest
    reason: str
    waiting: tuple[str, ...] = ()


def plan(site: Site, snapshot: Snapshot) -> list[Step[Ending]]:
    if snapshot.launching is None:
        return []
    endings = (
        _ending(site.config, snapshot, request)
        for request in snapshot.requests
        if request.region not in snapshot.unreachable
    )
    return [
        Step(
            ending,
            f"delete {_noun(ending.request)} {name}: {ending.reason}",
            {"name": name, "reason": ending.reason},
        )
        for ending in endings
        if ending and (name := ending.request.name)
    ]


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Ending]]) -> list[Step[Ending]]:
    done = []
    for step in steps:
        with site.best_effort(f"remove {step.subject.request}"):
            done += [step] if _end(site, snapshot, step.subject) else []
    return done


def _ending(config: Config, snapshot: Snapshot, request: CapacityRequest) -> Ending | None:
    names, launching = request.nodes, snapshot.launching or set()
    if not names:
        # A resume may be about to complete it.
        settled = not launching or snapshot.now - request.created > config.orphan_grace
        return Ending(request, "it is empty") if settled and request.state == "empty" else None
    has_members = any(
        vm.labels.get(labels.GROUP, request.name) == request.name and vm.status != "PENDING"
        for name in names
        for vm in snapshot.instances.get(name, ())
    )
    unreported = any(name not in snapshot.nodes and nodeset_of(config, name) for name in names)
    if has_members or unreported or not launching.isdisjoint(names):
        return None
    nodes = [snapshot.nodes[name] for name in names if name in snapshot.nodes]
    if request.queued:
        return _of_queued(config, snapshot, request, nodes)
    # The others have been launched again since.
    queued = queued_nodes(snapshot.requests)
    bare = [
        node for node in nodes if node.name not in queued and node.name not in snapshot.instances
    ]
    if request.state in ("failed", "cancelled"):
        fate = "failed" if request.state == "failed" else "was cancelled"
        why = f"{request} {fate}. {request.note}".strip()
        return Ending(request, why, tuple(node.name for node in bare if _waits(node)))
    in_use = any(node.up or node.booting for node in bare)
    return None if in_use else Ending(request, "its VMs are gone")


def _of_queued(
    config: Config, snapshot: Snapshot, request: CapacityRequest, nodes: Sequence[Node]
) -> Ending | None:
    names = set(request.nodes)
    if sum(map(_waits, nodes)) < len(names):
        return Ending(request, "its nodes are no longer powering up")
    if any(
        other.queued and {*other.nodes} == names and other.job == request.job
        for other in snapshot.requests
        if (other.created, other.name) < (request.created, request.name)
    ):
        return Ending(request, "an earlier request is queued for the same nodes")
    if not request.job or any(
        job.id == request.job and job.holds_nodes and not names.isdisjoint(job.nodes)
        for job in snapshot.jobs
    ):
        return None
    # Other jobs keep the place in the queue if it suits them. If not, sync resumes theirs again.
    unwanted = tuple(
        node.name for node in nodes if not (node.busy or _is_static(config, node.name))
    )
    if unwanted or request.fits_only_its_job:
        return Ending(request, "its job was cancelled", unwanted)
    return None


def _end(site: Site, snapshot: Snapshot, ending: Ending) -> bool:
    request = ending.request
    wanted_again = request.queued and any(n.busy for n in site.slurm.nodes(ending.waiting).values())
    if wanted_again or delete.cancel(site, request, Purpose.ORPHAN):
        return False
    if ending.waiting:
        from slurm_gcp.nodes.fail import fail_nodes  # Slow to import, and seldom needed.

        cause = Cause.STOCKOUT if request.state == "failed" else Cause.CANCELLED
        words = ending.reason if cause is Cause.STOCKOUT else f"the request ended: {ending.reason}."
        failures = dict.fromkeys(ending.waiting, Failure(cause, words))
        fail_nodes(site, Outcome(failures=failures), [j for j in snapshot.jobs if j.holds_nodes])
    message = f"deleting instance {_noun(request)} {request.name}: {ending.reason}"
    site.record("group_deleted", request.nodes, message, job_id=str(request.job or ""))
    return True


def _noun(request: CapacityRequest) -> str:
    return "group" if request.is_group else request.noun


def _waits(node: Node) -> bool:
    return node.booting and not node.marked_by_administrator


def _is_static(config: Config, node: str) -> bool:
    nodeset = nodeset_of(config, node)
    return isinstance(nodeset, Nodeset) and node_number(node) < nodeset.node_count_static


TASK = Task("remove requests for VMs", plan, apply, json_key="groups_deleted")
