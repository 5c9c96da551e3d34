"""Deleting the VMs of an earlier project, cluster name or controller name, as their nodes end."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model.capacity_request import CapacityRequest
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import CloudError
from slurm_gcp.policy import ownership
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.provision import delete
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import FormerVms, Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

log = logging.getLogger(__name__)

# A resume that began before the change goes on with the settings that it had.
_LAUNCHES_LINGER = 900


class Ending(NamedTuple):
    """With no VMs and no requests, it is the earlier settings themselves that end."""

    former: FormerVms
    instances: Sequence[Instance] = ()
    requests: Sequence[CapacityRequest] = ()


def plan(site: Site, snapshot: Snapshot) -> list[Step[Ending]]:
    steps = []
    for former in snapshot.former:
        identity, busy = former.settings.identity, _in_use(snapshot, former)
        unused = [
            vm
            for vm in former.instances
            if vm.name not in busy and not (vm.stopping or ownership.held_until(vm, snapshot.now))
            if snapshot.now - vm.created >= site.config.orphan_grace
        ][: site.config.max_deletions_per_sync]
        busy |= {vm.name for vm in former.instances}
        requests = [request for request in former.requests if busy.isdisjoint(request.nodes)]
        if unused or requests:
            names = ", ".join(
                filter(None, (hostlist.fold({vm.name for vm in unused}), *map(str, requests)))
            )
            steps.append(Step(Ending(former, unused, requests), f"delete {names}, of {identity}"))
        elif _is_over(former, snapshot.now):
            steps.append(Step(Ending(former)))
    return steps


def _is_over(former: FormerVms, now: float) -> bool:
    if former.instances or former.requests or former.unproven or former.may_have_more:
        return False
    return now - former.settings.ended > _LAUNCHES_LINGER


def _in_use(snapshot: Snapshot, former: FormerVms) -> set[str]:
    names = {vm.name for vm in former.instances}
    names.update(node for request in former.requests for node in request.nodes)
    with_job = {node for job in snapshot.jobs if job.state != "PENDING" for node in job.nodes}

    def is_unused(name: str) -> bool:
        node = snapshot.nodes.get(name)
        return (node.off or node.going_down) if node else snapshot.slurm_complete

    return {name for name in names if name in with_job or not is_unused(name)}


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Ending]]) -> None:
    for former, instances, requests in (step.subject for step in steps):
        old = site.as_before(former.settings)
        result = delete.delete(old, instances, Purpose.ORPHAN)
        delete.record(old, result, f"deleting its VM, of {former.settings.identity}")
        site.problems += {f"Could not delete a VM: {why}" for why in result.failures.values()}
        for request in requests:
            delete.cancel(old, request, Purpose.POWERED_DOWN)
        if site.last_good and not (instances or requests):
            if not (former.error or old.former_controller):
                _delete_policies(old)
            site.last_good.forget([former.settings.identity])


def _delete_policies(old: Site) -> None:
    for region in {nodeset.region for nodeset in managed_nodesets(old.config)}:
        with suppress(CloudError):  # They cost nothing.
            policies = old.cloud.policies.in_region(region)
            old.cloud.policies.delete([p for p in policies if p.signature == old.signature])


TASK = Task("delete the VMs of earlier settings", plan, apply)
