"""Show each VM's id and machine type on its node."""

from collections.abc import Sequence

from slurm_gcp.model.cloud import Instance
from slurm_gcp.nodes import instance_ids
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

# A note: this Slurm has no place for the ids. An upgrade may bring one.
_TOO_OLD, _ASKED_EVERY = "slurm_takes_no_ids", 600


def plan(site: Site, snapshot: Snapshot) -> list[Step[Instance]]:
    steps: list[Step[Instance]] = []
    if site.state.notes.get(_TOO_OLD, max_age=_ASKED_EVERY):
        return steps
    for name in snapshot.instances:
        node, vm = snapshot.nodes.get(name), snapshot.vm_of(name)
        if node and node.up and vm and node.instance_id != vm.id:
            steps.append(Step(vm))
    return steps


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Instance]]) -> None:
    if not instance_ids.show_on_nodes(site, [step.subject for step in steps]):
        site.state.notes.put(_TOO_OLD, True)


TASK = Task("tell Slurm the ids of the VMs", plan, apply)
