"""Giving nodes new VMs: those that a person named, the outdated, and those past max_vm_age."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits.spare_room import SpareRoom
from slurm_gcp.model.slurm_texts import REPLACING
from slurm_gcp.nodes import service
from slurm_gcp.policy import ownership, rollout, slices
from slurm_gcp.policy.rollout import Member, Moves, Rollout
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync import launchable, outdated
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

ASKED = "an administrator asked for it"
FAILING = "the last new VM failed to boot"


class Progress(NamedTuple):
    nodeset: str
    # By node, why its VM is to go.
    due: Mapping[str, str]
    moves: Moves
    limit: int
    # Why no further node is closed now, if that is not just the limit.
    halted: str | None


def survey(site: Site, snapshot: Snapshot) -> Iterator[Progress]:
    """Yield each nodeset that has VMs to replace, or had on the last pass."""
    stored, room = site.state.rollouts.all(), SpareRoom(site, snapshot.jobs)
    for nodeset in managed_nodesets(site.config):
        known = stored.get(nodeset.nodeset_name)
        wanted = known or nodeset.replace_outdated or nodeset.max_vm_age
        # A VM that was not listed would be taken for gone.
        if wanted and nodeset.region not in snapshot.unreachable:
            current = known or Rollout(snapshot.now)
            due = _due(site, snapshot, nodeset, current)
            if due or known:
                yield _progress(site, snapshot, nodeset, current, due, room)


def _due(site: Site, snapshot: Snapshot, nodeset: Nodeset, current: Rollout) -> dict[str, str]:
    differing = outdated.known(site, snapshot) if nodeset.replace_outdated else {}
    asked, due = set(current.asked), {}
    for name in snapshot.instances.keys() & node_names(site.config, nodeset):
        vm, node = snapshot.vm_of(name), snapshot.nodes.get(name)
        if not (vm and node) or ownership.held_until(vm, snapshot.now):
            continue
        if vm.id in asked:
            due[name] = ASKED
        elif node.marked_by_administrator:
            continue
        elif name in differing:
            due[name] = differing[name]
        elif snapshot.now - vm.created > (nodeset.max_vm_age or math.inf):
            due[name] = "it is older than max_vm_age"
    # The first node of a TPU slice stands for it.
    return {slices.of(site.config, name)[0]: why for name, why in sorted(due.items())}


def _progress(
    site: Site,
    snapshot: Snapshot,
    nodeset: Nodeset,
    current: Rollout,
    due: Mapping[str, str],
    room: SpareRoom,
) -> Progress:
    name, names = nodeset.nodeset_name, node_names(site.config, nodeset)
    running = (job for job in snapshot.jobs if job.holds_nodes)
    by_end = sorted(running, key=lambda job: job.ends or math.inf)
    ends = {node: job.ends or math.inf for job in by_end for node in job.nodes}
    members = {
        node: Member(
            snapshot.nodes[node],
            vm.id if (vm := snapshot.vm_of(node)) else None,
            number < nodeset.node_count_static,
            ends.get(node, 0),
        )
        for number, node in enumerate(names)
        if node in snapshot.nodes and not number % nodeset.hosts_per_slice
    }
    boots = site.state.boots.made_since(name, current.began)
    shown = rollout.evidence((boot, joined) for boot, joined, _ in boots)
    obstacle = launchable.obstacle(site, snapshot, nodeset, room)
    limit = rollout.most_out(current, nodeset.max_unavailable, members)
    moves = rollout.next_moves(
        current, members, due, shown, limit=limit, may_launch=not obstacle, now=snapshot.now
    )
    if moves.trial and room.take(nodeset, nodeset.hosts_per_slice) < nodeset.hosts_per_slice:
        moves, obstacle = moves._replace(trial=None), "the limits have no room for a new VM"
    return Progress(name, due, moves, limit, FAILING if shown.failing else obstacle)


def plan(site: Site, snapshot: Snapshot) -> list[Step[Progress]]:
    steps = []
    for progress in survey(site, snapshot):
        _, close, trial = progress.moves
        words = [f"replace the VMs of {hostlist.fold(close)} once their jobs end"] if close else []
        words += [f"power up {trial}, to see that a new VM boots"] if trial else []
        steps.append(Step(progress, "; ".join(words)))
    return steps


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Progress]]) -> None:
    # Stored first, so that a pass which dies here cannot lead to more nodes out than allowed.
    site.state.rollouts.put({step.subject.nodeset: step.subject.moves.rollout for step in steps})
    for _, due, (_, close, trial), _, _ in (step.subject for step in steps):
        reasons = {node: due.get(node, ASKED) for node in close}
        for why, names in map_reduce(close, reasons.__getitem__).items():
            closed = service.power_down_when_idle(
                site, slices.whole(site.config, names), f"{REPLACING}: {why}"
            )
            site.record("replacing", closed, f"gets a new VM once its jobs have ended: {why}")
        if trial:
            service.power_up(site, slices.of(site.config, trial), REPLACING)
            site.record("power_up", [trial], "powered up, to see that a new VM boots")


TASK = Task("replace VMs", plan, apply)
