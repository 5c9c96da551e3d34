"""Deleting all that is ours."""

from dataclasses import dataclass

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets, node_names, nodeset_of
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance, Policy
from slurm_gcp.model.cluster import Cooldown
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.model.slurm_texts import LOST_A_NODE, OUR_MARK
from slurm_gcp.nodes import cooldowns, pauses, requeue
from slurm_gcp.nodes.take_down import take_down
from slurm_gcp.policy import ownership
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.policy.take_down import Target, VmState
from slurm_gcp.provision import delete, tpu_workers
from slurm_gcp.site import Site
from slurm_gcp.sync.observe import SWEPT_ZONES, observe
from slurm_gcp.sync.snapshot import Snapshot

_LONGEST_WAIT = 600


@dataclass(frozen=True, slots=True)
class OurResources:
    snapshot: Snapshot
    instances: list[Instance]
    held: list[Instance]
    busy: list[str]
    policies: list[Policy]
    requests: list[CapacityRequest]

    @property
    def obstacle(self) -> str | None:
        """Say why this must not go ahead unforced."""
        if self.snapshot.slurm_error and self.instances:
            return f"Slurm cannot say which nodes are busy: {self.snapshot.slurm_error}"
        return "Some nodes have jobs." if self.busy else None


def inventory(site: Site) -> OurResources:
    site.state.notes.put(SWEPT_ZONES, None)
    snapshot = observe(site)
    instances = [
        *snapshot.all_instances(),
        *(vm for old in snapshot.former for vm in old.instances),
    ]
    names = {vm.name for vm in instances}
    with_job = {node for job in snapshot.jobs if job.holds_nodes for node in job.nodes}
    with_job |= {name for name, node in snapshot.nodes.items() if node.working}
    return OurResources(
        snapshot,
        instances,
        held=[vm for vm in instances if ownership.held_until(vm, snapshot.now)],
        busy=[n for n in with_job if n in names or nodeset_of(site.config, n)],
        policies=[
            policy
            for policy in snapshot.policies
            if ownership.policy_purpose(site.config, site.signature, policy)
        ],
        requests=snapshot.requests,
    )


def tear_down(site: Site, *, force: bool) -> OurResources:
    """Pause, delete, and return what is left. Held VMs go only when forced."""
    pauses.close(site, Stop(EVERYWHERE, "pause", "paused by teardown", clock.now()))
    # Jobs and launches may have started while the question was on the screen.
    deadline = clock.monotonic() + _LONGEST_WAIT
    while any(claim.alive for claim in site.state.locks.claims()) and clock.monotonic() < deadline:
        clock.sleep(1)
    # A pause leaves the nodes that are up in scheduling, and one could take a job meanwhile.
    config, until = site.config, clock.now() + 2 * _LONGEST_WAIT
    nodesets = (nodeset for nodeset in managed_nodesets(config) if nodeset.size)
    closed = [Cooldown("detour", n.nodeset_name, node_names(config, n), until) for n in nodesets]
    with cooldowns.temporarily(site, closed):
        return _delete(site, inventory(site), force=force)


def _delete(site: Site, found: OurResources, *, force: bool) -> OurResources:
    if found.obstacle and not force:
        site.problems.append(f"{found.obstacle} Launches are paused, and nothing was deleted.")
        return found
    purpose = Purpose.FORCED_TEARDOWN if force else Purpose.TEARDOWN
    held = set() if force else {vm.name for vm in found.held}
    with site.best_effort("power the nodes down"):
        _power_down(site, found.snapshot, held, force=force)
    for former in found.snapshot.former:
        _delete_vms(site.as_before(former.settings), former.instances, former.requests, purpose)
    _delete_vms(site, found.snapshot.all_instances(), found.requests, purpose)
    if any(tpu_workers.preserves(site, vm) for vm in found.instances if vm.tpu):
        # Those have only been stopped so far.
        _delete_vms(site, [], [r for r in inventory(site).requests if not r.nodes], purpose)
    with site.best_effort("delete the placement policies"):
        site.cloud.policies.delete(found.policies, wait=True)
    return inventory(site)


def _delete_vms(
    site: Site, instances: list[Instance], requests: list[CapacityRequest], purpose: Purpose
) -> None:
    result = delete.delete(site, instances, purpose, wait=_LONGEST_WAIT)
    site.record("deleted", [vm.name for vm in result.deleted], "deleted by teardown")
    site.problems += {f"Could not delete a VM: {why}" for why in result.failures.values()}
    for request in requests:
        # To cancel a request that has been filled would delete its VMs.
        if (result.left_alone | result.failures).keys().isdisjoint(request.nodes):
            with site.best_effort(f"cancel {request}"):
                delete.cancel(site, request, purpose, wait=_LONGEST_WAIT)


def _power_down(site: Site, snapshot: Snapshot, held: set[str], *, force: bool) -> None:
    target = Target(VmState.FORCED if force else VmState.UNWANTED, f"{OUR_MARK}teardown")
    on = (name for name, node in snapshot.nodes.items() if node.up or node.booting)
    ours = [name for name in on if name not in held and nodeset_of(site.config, name)]
    notice = f"{LOST_A_NODE}an administrator deleted the cluster's VMs"
    requeue.restart(site, take_down(site, dict.fromkeys(ours, target), lambda _: notice).jobs, {})
