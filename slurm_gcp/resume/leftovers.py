"""VMs that already have the names we are about to use."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from slurm_gcp import clock
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import boot_failures
from slurm_gcp.policy import ownership
from slurm_gcp.policy.deletion import Purpose, SlurmView
from slurm_gcp.provision import delete, vms
from slurm_gcp.site import Site


class Caller(NamedTuple):
    by_slurm: bool
    # If we waited for another resume of these nodes, when that one began. Later VMs are its work.
    earlier_resume_began: float | None = None


def clear(site: Site, instances: Sequence[Instance], caller: Caller) -> Outcome:
    """Start deleting the leftovers that are ours and idle. Those are the outcome's `replaced`."""
    views = delete.ask_slurm(site, {vm.name for vm in instances}, Purpose.LEFTOVER)
    failures, kept, unwanted = {}, {}, []
    for vm in instances:
        fate = _fate(vm, views[vm.name], caller, ours=vms.is_ours(site, vm), now=clock.now())
        if isinstance(fate, Failure):
            failures[vm.name] = fate
        elif fate == "keep":
            kept[vm.name] = vm
        else:
            unwanted.append(vm)
    site.record("kept", kept, "has a VM that may be running a job, so it is left alone")
    known = [(vm, seen) for vm in unwanted if (seen := views[vm.name].node)]
    boot_failures.note_failures(site, known)
    result = delete.delete(site, unwanted, Purpose.LEFTOVER)
    site.record("replaced", [vm.name for vm in result.deleted], "replacing a leftover VM")
    for node, why in (result.left_alone | result.failures).items():
        if node not in kept:
            message = f"the leftover VM {node} cannot be deleted: {why}"
            failures[node] = Failure(Cause.CONFLICT, message, "node")
    return Outcome(failures=failures, kept=kept, replaced=result.deleted)


def _fate(
    vm: Instance, view: SlurmView, caller: Caller, *, ours: bool, now: float
) -> Failure | Literal["keep", "replace"]:
    if not ours:
        message = f"VM {vm.name} already exists in {vm.zone} and is not ours. Delete or rename it."
        return Failure(Cause.CONFLICT, message, "node")
    if view.has_running_job and not vm.stopped:
        return "keep"
    if until := ownership.held_until(vm, now):
        message = f"VM {vm.name} is held until {clock_time(until)}."
        return Failure(
            Cause.CONFLICT, f"{message} `slurm-gcp release {vm.name}` ends that.", "node"
        )
    may_be_working = view.node.up if view.node else not (view.answered or caller.by_slurm)
    fresh = caller.earlier_resume_began is not None and vm.created >= caller.earlier_resume_began
    return "keep" if (may_be_working or fresh) and not vm.stopped else "replace"
