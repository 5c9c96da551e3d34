"""Ending the instance groups of flex-start requests that failed or are no longer wanted."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gcp.config.names import node_number, split_name
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.gce.groups import region_of_location
from slurm_gcp.model import labels
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import InstanceGroup
from slurm_gcp.model.cluster import Node
from slurm_gcp.policy import ownership
from slurm_gcp.provision import flex_start
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot


class Ending(NamedTuple):
    """A group to delete, and the nodes that go back to Slurm with it."""

    group: InstanceGroup
    reason: str
    waiting: tuple[str, ...] = ()
    failed: bool = False


def ended_groups(config: Config, signature: str, snapshot: Snapshot) -> list[Ending]:
    if snapshot.slurm_error or snapshot.launching is None:
        return []
    queued = flex_start.queued_nodes(*snapshot.groups)
    endings = (
        _ending(config, signature, snapshot, group, queued)
        for group in snapshot.groups
        if region_of_location(group.location) not in snapshot.unreachable
    )
    return [each for each in endings if each]


def _ending(
    config: Config, signature: str, snapshot: Snapshot, group: InstanceGroup, queued: set[str]
) -> Ending | None:
    names, launching = _nodes_of(group), snapshot.launching or set()
    if not names:
        # Its request may be about to follow.
        settled = not launching or snapshot.now - group.created > config.orphan_grace
        return Ending(group, "it is empty") if settled and not group.size else None
    has_members = any(
        vm.labels.get(labels.GROUP, group.name) == group.name and vm.status != "PENDING"
        for name in names
        for vm in snapshot.instances.get(name, ())
    )
    unreported = any(name not in snapshot.nodes and _is_configured(config, name) for name in names)
    if has_members or unreported or not launching.isdisjoint(names):
        return None
    nodes = [snapshot.nodes[name] for name in names if name in snapshot.nodes]
    if flex_start.queued_nodes(group):
        return _of_queued(config, signature, snapshot, group, nodes)
    # The others have been launched again since.
    bare = [n for n in nodes if n.name not in queued and n.name not in snapshot.instances]
    for request in group.requests:
        if request.state in ("FAILED", "CANCELLED"):
            failed = request.state == "FAILED"
            fate = "failed" if failed else "was cancelled"
            why = f"flex-start request {group.name} {fate}. {request.trouble}".strip()
            return Ending(group, why, tuple(n.name for n in bare if _waits(n)), failed)
    return None if any(n.up or n.booting for n in bare) else Ending(group, "its VMs are gone")


def _of_queued(
    config: Config, signature: str, snapshot: Snapshot, group: InstanceGroup, nodes: Sequence[Node]
) -> Ending | None:
    names = set(_nodes_of(group))
    if sum(map(_waits, nodes)) < len(names):
        return Ending(group, "its nodes are no longer powering up")
    job_id = ownership.group_job(config, signature, group)
    if not job_id or any(
        job.id == job_id and job.holds_nodes and not names.isdisjoint(job.nodes)
        for job in snapshot.jobs
    ):
        return None
    # Other jobs keep the place in the queue if it suits them. If not, sync resumes theirs again.
    unwanted = tuple(n.name for n in nodes if not (n.busy or _is_static(config, n.name)))
    nodeset = _nodeset(config, nodes[0].name)
    made_to_measure = nodeset is not None and nodeset.dws_flex.use_job_duration
    return Ending(group, "its job was cancelled", unwanted) if unwanted or made_to_measure else None


def end_group(site: Site, snapshot: Snapshot, ending: Ending) -> None:
    group = ending.group
    # Deleting a group deletes its VMs, so one that has been filled meanwhile is left for now.
    now = site.cloud.groups.requests(group.location, group.name)
    if [each.state for each in now] != [each.state for each in group.requests]:
        return
    cancelled = ending.waiting if flex_start.queued_nodes(group) else ()
    if any(each.busy for each in site.slurm.nodes(cancelled).values()):
        return
    if ending.waiting:
        # Slow to import, and seldom needed.
        from slurm_gcp.model.launch import Failure, Outcome
        from slurm_gcp.nodes.fail import Release

        withdrawn = Failure(Cause.CANCELLED, ending.reason)
        failure = Failure(Cause.STOCKOUT, ending.reason) if ending.failed else withdrawn
        jobs = [job for job in snapshot.jobs if job.holds_nodes]
        Release(site, Outcome(failures=dict.fromkeys(ending.waiting, failure)), jobs, ()).run()
    site.cloud.groups.delete(group)
    job = ownership.group_job(site.config, site.signature, group)
    message = f"deleting instance group {group.name}: {ending.reason}"
    site.record("group_deleted", _nodes_of(group), message, job_id=str(job or ""))


def _nodes_of(group: InstanceGroup) -> list[str]:
    return [node for request in group.requests for node in request.nodes]


def _waits(node: Node) -> bool:
    return node.booting and not node.marked_by_administrator


def _nodeset(config: Config, node: str) -> Nodeset | None:
    parts = split_name(config.slurm_cluster_name, node)
    return config.nodeset.get(parts.nodeset) if parts else None


def _is_configured(config: Config, node: str) -> bool:
    nodeset = _nodeset(config, node)
    return nodeset is not None and node_number(node) < nodeset.size


def _is_static(config: Config, node: str) -> bool:
    nodeset = _nodeset(config, node)
    return nodeset is not None and node_number(node) < nodeset.node_count_static
