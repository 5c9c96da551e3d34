"""Stopping nodesets whose VMs fail, trying one VM in each from time to time, and reopening them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import Cooldown
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.nodes import cooldowns, pauses, service, stops
from slurm_gcp.nodes.reopen import reopen
from slurm_gcp.policy import slices
from slurm_gcp.policy.boots import pause_before_trial
from slurm_gcp.site import Site
from slurm_gcp.state.boots import Image
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

# Failures are judged again for this long, since the VMs that outweighed them may never boot.
_JUDGED_FOR = 3600
# Slurm takes this long at most to act on POWER_UP, and a pass this long to see a trial's end.
_POWER_UP_TAKES, _SEEN_WITHIN = 20, 120


class Move(NamedTuple):
    kind: Literal["begin", "end", "reopen"]
    nodeset: Nodeset
    node: str = ""


def plan_stops(site: Site, snapshot: Snapshot) -> list[Step[Stop]]:
    recent = site.state.boots.recent(snapshot.now - _JUDGED_FOR)
    due = stops.due(site, {nodeset for nodeset, _, excuse, _ in recent if not excuse})
    return [Step(stop, f"stop nodeset {stop.nodeset}: {stop.reason}") for stop in due]


def apply_stops(site: Site, snapshot: Snapshot, steps: Sequence[Step[Stop]]) -> None:
    for step in steps:
        stops.begin(site, step.subject)


def plan(site: Site, snapshot: Snapshot) -> list[Step[Move]]:
    in_force = site.state.stops.all()
    paused = {stop.nodeset for stop in in_force if stop.kind == "pause"}
    return [
        step
        for stop in in_force
        if stop.kind == "boot_failures" and (nodeset := site.config.nodeset.get(stop.nodeset))
        if (
            step := _next(
                site, snapshot, nodeset, stop, not paused.isdisjoint((stop.nodeset, EVERYWHERE))
            )
        )
    ]


def _next(
    site: Site, snapshot: Snapshot, nodeset: Nodeset, stop: Stop, is_paused: bool
) -> Step[Move] | None:
    name, image = nodeset.nodeset_name, stops.note_image(site, nodeset)
    since = site.state.boots.made_since(name, max(stop.since, image.since))
    if not is_paused and any(joined and not boot.failed for boot, joined, _ in since):
        return Step(Move("reopen", nodeset), f"reopen nodeset {name}: a new VM has booted")
    if image.trial_node:
        node = snapshot.nodes.get(image.trial_node)
        waiting = 0 <= snapshot.now - image.trial_began < _POWER_UP_TAKES or (node and node.booting)
        return None if waiting else Step(Move("end", nodeset, image.trial_node))
    due = image.next_trial or stop.since + pause_before_trial(image.trials)
    may_launch = not (is_paused or site.config_error or name in snapshot.closed_windows)
    if (
        may_launch
        and snapshot.now + 1 >= due
        and (chosen := _choose(site, snapshot, nodeset, image))
    ):
        return Step(Move("begin", nodeset, chosen), f"try one VM of nodeset {name}, on {chosen}")
    return None


def _choose(site: Site, snapshot: Snapshot, nodeset: Nodeset, image: Image) -> str | None:
    taken = {node for cooldown in snapshot.cooldowns for node in cooldown.nodes}
    taken |= snapshot.instances.keys() | snapshot.foreign_vms.keys() | snapshot.unlisted
    nodes = filter(None, map(snapshot.nodes.get, node_names(site.config, nodeset)))
    free = [
        node.name
        for node in nodes
        if (node.off or node.going_down) and node.name not in taken
        if not node.marked_by_administrator
    ]
    free = [part[0] for part in slices.cut(nodeset, free) if len(part) == nodeset.hosts_per_slice]
    # The fault may be one node's, so they take turns.
    return free[image.trials % len(free)] if free else None


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Move]]) -> None:
    for kind, nodeset, node in (step.subject for step in steps):
        name, records = nodeset.nodeset_name, site.state.boots
        image, now = records.image(name), clock.now()
        if kind == "reopen":
            reopen(site, [name], after_trial=True)
        elif kind == "begin":
            _begin(site, snapshot, nodeset, node)
        else:
            next_trial = now + pause_before_trial(image.trials)
            records.set_image(name, replace(image, trial_node="", next_trial=next_trial))
            # Drained before its reservation goes, so that no job slips in.
            closed = pauses.by_stops(site.config, site.state.stops.all())
            if name in closed:
                service.drain(site, slices.of(site.config, node), pauses.node_reason(closed[name]))
            site.slurm.unreserve(Cooldown("trial", name, [node], now).name)


def _begin(site: Site, snapshot: Snapshot, nodeset: Nodeset, node: str) -> None:
    name, now, nodes = nodeset.nodeset_name, clock.now(), slices.of(site.config, node)
    # A drain would pass for a person's, since Slurm 22.05 drops its reason at power-up.
    until = now + site.resume_timeout(nodeset) + _SEEN_WITHIN
    cooldowns.create(site, lambda _: [Cooldown("trial", name, nodes, until)])
    if not all(service.make_ready(site, host) for host in nodes):
        site.slurm.unreserve(Cooldown("trial", name, [node], until).name)
        return
    image = site.state.boots.image(name)
    site.state.boots.set_image(
        name, replace(image, trials=image.trials + 1, trial_node=node, trial_began=now)
    )
    service.power_up(site, nodes, f"{slurm_texts.OUR_MARK}trial of a stopped nodeset")
    site.record("trial", nodes, "trying one VM, to see whether the nodeset can reopen")


STOPS = Task("stop the nodesets whose VMs fail", plan_stops, apply_stops)
TASK = Task("try a VM in each stopped nodeset", plan, apply)
