"""VMs that already have the names we are about to use."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from slurm_gcp import clock
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.model.text import clock_time
from slurm_gcp.policy import ownership
from slurm_gcp.provision import vms
from slurm_gcp.site import Site


class Caller(NamedTuple):
    by_slurm: bool
    # If we waited for another resume of these nodes, when we began to. Later VMs are its work.
    waited_since: float | None = None


def fate(
    instance: Instance, caller: Caller, *, ours: bool, nodes: Mapping[str, Node] | None, now: float
) -> Failure | Literal["keep", "replace"]:
    """Decide about a VM. `nodes` is None if Slurm did not answer."""
    if not ours:
        return Failure(
            Cause.CONFLICT,
            f"VM {instance.name} already exists in {instance.zone} and is not ours. "
            "Delete or rename it.",
            "node",
        )
    if until := ownership.held_until(instance, now):
        message = f"VM {instance.name} is held until {clock_time(until)}."
        return Failure(
            Cause.CONFLICT, f"{message} `slurm-gcp release {instance.name}` ends that.", "node"
        )
    node = (nodes or {}).get(instance.name)
    may_be_working = node.up if node else nodes is None and not caller.by_slurm
    fresh = caller.waited_since is not None and instance.created >= caller.waited_since
    return "keep" if (may_be_working or fresh) and not instance.stopped else "replace"


def clear(site: Site, instances: Sequence[Instance], caller: Caller, *, within: float) -> Outcome:
    """Delete the leftovers that are ours and idle, and wait until their names are free."""
    outcome = Outcome()
    if not instances:
        return outcome
    nodes: Mapping[str, Node] | None
    try:
        nodes = site.slurm.nodes({each.name for each in instances})
    except SlurmError:
        nodes = None
    for each in instances:
        verdict = fate(each, caller, ours=vms.is_ours(site, each), nodes=nodes, now=clock.now())
        if isinstance(verdict, Failure):
            outcome.failures[each.name] = verdict
        elif verdict == "keep":
            outcome.kept[each.name] = each
        else:
            outcome.replaced.append(each)
    if outcome.kept:
        site.record("kept", outcome.kept, "has a VM that may be at work, so it is left alone")
    if outcome.replaced and not site.dry_run:
        site.record("replaced", [each.name for each in outcome.replaced], "replacing a leftover VM")
        errors = vms.delete(site, outcome.replaced, wait=within)
        for each in outcome.replaced:
            if each.id in errors and each.name not in outcome.kept:
                why = f"the leftover VM {each.name} cannot be deleted: {errors[each.id]}"
                outcome.failures[each.name] = Failure(Cause.CONFLICT, why, "node")
    return outcome
