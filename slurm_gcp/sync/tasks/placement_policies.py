"""Collecting the placement policies that nothing needs any more."""

import logging
from collections.abc import Sequence

from slurm_gcp.config.names import split_name
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Policy
from slurm_gcp.model.errors import InUse
from slurm_gcp.policy import ownership
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

log = logging.getLogger(__name__)


def plan(site: Site, snapshot: Snapshot) -> list[Step[Policy]]:
    config, signature = site.config, site.signature
    if snapshot.launching is None or not snapshot.policies:
        return []
    instances = snapshot.all_instances()
    used = {vm.labels.get(labels.PLACEMENT) for vm in instances}
    jobs = {job.id for job in snapshot.jobs} | {
        int(label) for vm in instances if (label := vm.labels.get(labels.JOB, "")).isdecimal()
    }
    # A policy that no job owns is wanted by any launch, and used by VMs that do not say so.
    unsettled = [
        *snapshot.launching,
        *(name for name, node in snapshot.nodes.items() if node.booting),
        *(vm.name for vm in instances if labels.CONTROLLER not in vm.labels),
    ]
    active = {
        parts.nodeset
        for node in unsettled
        if (parts := split_name(config.slurm_cluster_name, node))
    }

    def is_unused(policy: Policy) -> bool:
        purpose = ownership.policy_purpose(config, signature, policy)
        if purpose is None or policy.name in used or policy.region in snapshot.unreachable:
            return False
        nodeset, job = purpose
        return job not in jobs if job else nodeset not in active

    unused = filter(is_unused, snapshot.policies)
    return [
        Step(policy, f"delete policy {policy.name}: it is unused", policy.name) for policy in unused
    ]


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Policy]]) -> None:
    policies = [step.subject for step in steps]
    log.info("Deleting unused policies: %s", ", ".join(policy.name for policy in policies))
    for policy, error in site.cloud.policies.delete(policies).items():
        # A VM that is still being deleted holds it a little longer.
        if not isinstance(error, InUse):
            site.problems.append(f"Could not delete placement policy {policy.name}: {error}")


TASK = Task("delete placement policies", plan, apply, json_key="policies_deleted")
