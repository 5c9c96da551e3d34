"""Whether a node may be taken down, and which jobs may end with it. Pure."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from slurm_gcp.model.cluster import Job, Node
from slurm_gcp.model.slurm_texts import HELD


class VmState(Enum):
    # Its launch or its GPU check failed. Only jobs that wait for it to boot can be on the node.
    NOT_MADE = auto()
    # It stopped or vanished, and every job on the node with it.
    LOST = auto()
    # It works. Only the jobs that the caller has agreed to end may be on the node.
    UNWANTED = auto()
    # It is about to be deleted by force, whatever runs on it.
    FORCED = auto()

    @property
    def ends_every_job(self) -> bool:
        return self in (VmState.LOST, VmState.FORCED)


class Target(NamedTuple):
    vm: VmState
    # For the node's reason in Slurm.
    reason: str
    # The node as the caller saw it, if the decision rests on that.
    seen: Node | None = None


def node_objection(target: Target, node: Node) -> str | None:
    """Say why a node must be left as it is."""
    if node.off or node.going_down:
        return "it is powered down already"
    if target.seen and (target.seen.up, target.seen.booting) != (node.up, node.booting):
        return "Slurm has powered it up since"
    if target.vm.ends_every_job:
        has_jobs_to_end = node.busy and not node.down
        marked = node.marked_by_administrator and not has_jobs_to_end
    else:
        marked = node.marked_by_administrator or (node.drained and node.reason == HELD)
    # With idle_on_node_suspend, a power-down would wipe the mark.
    return "it has been taken out of service" if marked else None


def may_end(target: Target, job: Job, agreed: Collection[int]) -> bool:
    if target.vm is VmState.NOT_MADE:
        return job.state == "CONFIGURING"
    return target.vm.ends_every_job or job.id in agreed
