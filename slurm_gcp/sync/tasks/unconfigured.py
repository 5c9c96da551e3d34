"""Keeping jobs off nodes that Slurm still has, and the configuration does not."""

from collections.abc import Sequence

from slurm_gcp.nodes import disagreements
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task


def plan(site: Site, snapshot: Snapshot) -> list[Step[list[str]]]:
    left = disagreements.left(site, snapshot.nodes.values())
    names = disagreements.open_to_jobs(node for node in left if not node.marked_by_administrator)
    sentence = f"drain {hostlist.fold(names)}: it has left the configuration"
    return [Step(names, sentence)] if names else []


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[list[str]]]) -> None:
    disagreements.keep_off(site, steps[0].subject)


TASK = Task("drain the nodes that have left the configuration", plan, apply)
