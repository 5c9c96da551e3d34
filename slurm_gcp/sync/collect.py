"""Collecting what is no longer needed: placement policies and flex-start groups."""

from collections.abc import Sequence
from typing import NamedTuple

from slurm_gcp.config.names import node_number, split_name
from slurm_gcp.config.schema import Config
from slurm_gcp.fleet import flex, ownership
from slurm_gcp.fleet.site import Site
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import InstanceGroup, Policy, region_of
from slurm_gcp.model.errors import InUse
from slurm_gcp.resume.outcome import Failure, Outcome
from slurm_gcp.resume.release import Release
from slurm_gcp.sync.observe import Snapshot


class Ending(NamedTuple):
    """A group to delete, and the nodes that were waiting for it."""

    group: InstanceGroup
    reason: str
    waiting: tuple[str, ...] = ()
    failed: bool = False


def unused_policies(config: Config, signature: str, snapshot: Snapshot) -> list[Policy]:
    if snapshot.slurm_error or snapshot.launching is None:
        return []
    instances = snapshot.all_instances()
    used = {each.labels.get(labels.PLACEMENT) for each in instances}
    jobs = {job.id for job in snapshot.jobs} | {
        int(e) for vm in instances if (e := vm.labels.get(labels.JOB, "")).isdecimal()
    }
    # A policy that no job owns is wanted by any launch, and used by VMs that do not say so.
    unsettled = [
        *snapshot.launching,
        *(name for name, node in snapshot.nodes.items() if node.booting),
        *(each.name for each in instances if labels.CONTROLLER not in each.labels),
    ]
    active = {
        parts.nodeset for e in unsettled if (parts := split_name(config.slurm_cluster_name, e))
    }

    def is_unused(policy: Policy) -> bool:
        purpose = ownership.policy_purpose(config, signature, policy)
        if purpose is None or policy.name in used or policy.region in snapshot.doubts:
            return False
        nodeset, job = purpose
        return job not in jobs if job else nodeset not in active

    return list(filter(is_unused, snapshot.policies))


def ended_groups(config: Config, signature: str, snapshot: Snapshot) -> list[Ending]:
    if snapshot.slurm_error or snapshot.launching is None:
        return []
    endings = (_ending(config, signature, snapshot, group) for group in snapshot.groups)
    return [each for each in endings if each]


def _ending(
    config: Config, signature: str, snapshot: Snapshot, group: InstanceGroup
) -> Ending | None:
    kind, _, place = group.location.partition("/")
    names = [node for request in group.requests for node in request.nodes]
    launching = snapshot.launching or set()
    if (place if kind == "regions" else region_of(place)) in snapshot.doubts:
        return None
    if not names:
        # Its request may be about to follow.
        settled = not launching or snapshot.now - group.created > config.orphan_grace
        return Ending(group, "it is empty") if settled and not group.size else None
    if not launching.isdisjoint(names):
        return None
    members = [
        vm
        for name in names
        for vm in snapshot.instances.get(name, ())
        if vm.labels.get(labels.GROUP, group.name) == group.name and vm.status != "PENDING"
    ]
    nodes = [snapshot.nodes.get(name) for name in names]
    configured = any(
        (p := split_name(config.slurm_cluster_name, n)) and p.nodeset in config.nodeset
        for n in names
    )
    if members or (configured and None in nodes):
        return None
    elsewhere = {
        n for other in snapshot.groups if other is not group for n in flex.queued_nodes(other)
    }
    free = [n for n in nodes if n and n.name not in elsewhere]
    waiting = tuple(n.name for n in free if n.booting and not n.marked_by_administrator)
    if flex.queued_nodes(group):
        if len(waiting) < len(names):
            return Ending(group, "its nodes are no longer powering up")
        had_job = ownership.group_job(config, signature, group)
        wanted = not had_job or any(n.busy or _is_static(config, n.name) for n in free)
        return None if wanted else Ending(group, "its job was cancelled", waiting)
    waiting = tuple(name for name in waiting if name not in snapshot.instances)
    for request in group.requests:
        if request.state in ("FAILED", "CANCELLED"):
            why = f"flex-start request {group.name} is {request.state.lower()}. {request.trouble}"
            return Ending(group, why.strip(), waiting, failed=request.state == "FAILED")
    in_service = any((n.up or n.booting) and n.name not in snapshot.instances for n in free)
    return None if in_service else Ending(group, "its VMs are gone")


def _is_static(config: Config, node: str) -> bool:
    parts = split_name(config.slurm_cluster_name, node)
    nodeset = config.nodeset.get(parts.nodeset) if parts else None
    return nodeset is not None and node_number(node) < nodeset.node_count_static


def delete_policies(site: Site, policies: Sequence[Policy]) -> None:
    for policy, error in site.cloud.policies.delete(policies).items():
        # A VM that is still being deleted holds it a little longer.
        if not isinstance(error, InUse):
            site.problems.append(f"Could not delete placement policy {policy.name}: {error}")


def end_group(site: Site, snapshot: Snapshot, ending: Ending) -> None:
    group = ending.group
    names = [node for request in group.requests for node in request.nodes]
    # Deleting a group deletes its VMs, so one that has been filled meanwhile is left for now.
    if site.cloud.groups.requests(group.location, group.name) != group.requests:
        return
    cancelled = ending.waiting if flex.queued_nodes(group) else ()
    if any(each.busy for each in site.slurm.nodes(cancelled).values()):
        return
    if ending.waiting:
        failure = Failure("stockout" if ending.failed else "closed", ending.reason)
        jobs = [job for job in snapshot.jobs if job.holds_nodes]
        Release(site, Outcome(failures=dict.fromkeys(ending.waiting, failure)), jobs, ()).run()
    site.cloud.groups.delete(group)
    job = ownership.group_job(site.config, site.signature, group)
    message = f"deleting instance group {group.name}: {ending.reason}"
    site.record("group_deleted", names, message, job_id=str(job or ""))
