"""Keeping nodes up that no job has asked for yet: spares, and nodes warmed for a set time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets, node_names
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits.spare_room import SpareRoom
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.history import EVERYWHERE
from slurm_gcp.model.text import duration
from slurm_gcp.nodes import idle, service
from slurm_gcp.policy import slices, warm
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.state.spend import Period
from slurm_gcp.state.warm import WarmRequest
from slurm_gcp.sync import launchable
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import lifetimes
from slurm_gcp.sync.tasks.task import Step, Task

_BOOTS_OF = 14 * 86400
_LEAD_KEPT_FOR = 600
# A note: by node, when its idle time was last restarted.
_RESTARTED = "idle_restarted"


class WarmNodes(NamedTuple):
    nodeset: Nodeset
    asked: warm.Wanted
    keep: Sequence[str]
    power_up: Sequence[str]
    # How many more nodes are wanted, and why they cannot be had.
    lacking: int
    reason: str | None


def survey(site: Site, snapshot: Snapshot) -> Iterator[WarmNodes]:
    """Yield each nodeset that should have warm nodes now."""
    room = SpareRoom(site, snapshot.jobs)
    requests = site.state.warm_requests.current(snapshot.now)
    for nodeset in managed_nodesets(site.config):
        if any(asked := _wanted(site, snapshot, nodeset, requests)):
            yield _warm_nodes(site, snapshot, nodeset, asked, room)


def lead_time(site: Site, nodeset: Nodeset) -> int:
    """Return how long before they are needed the nodeset's nodes are powered up."""
    name, now = nodeset.nodeset_name, clock.now()
    key = f"lead_time/{name}"
    if (seconds := site.state.notes.read(key, int, _LEAD_KEPT_FOR)) is None:
        boots = site.state.trends.boot_seconds(Period(now - _BOOTS_OF, now, now))
        seconds = warm.lead_time(boots.get(name, Counter()), site.resume_timeout(nodeset))
        site.state.notes.put(key, seconds)
    return seconds


def _wanted(
    site: Site, snapshot: Snapshot, nodeset: Nodeset, requests: Sequence[WarmRequest]
) -> warm.Wanted:
    name, now = nodeset.nodeset_name, snapshot.now

    def is_due(start: float, end: float) -> bool:
        return now < end and start - lead_time(site, nodeset) <= now

    counts = (
        request.count
        for request in requests
        if request.nodeset == name and is_due(request.start, request.end)
    )
    named = frozenset(
        node
        for held in snapshot.reservations
        if any(fnmatchcase(held.name, pattern) for pattern in nodeset.warm_reservations)
        if not held.name.startswith(slurm_texts.OUR_RESERVATIONS) and is_due(held.start, held.end)
        for node in held.nodes
        if site.nodeset_name(node) == name
    )
    return warm.Wanted(warm.spares_at(nodeset.warm, now), max(counts, default=0), named)


def _warm_nodes(
    site: Site, snapshot: Snapshot, nodeset: Nodeset, asked: warm.Wanted, room: SpareRoom
) -> WarmNodes:
    names, now = node_names(site.config, nodeset), snapshot.now
    # Those that this pass has closed for a replacement still look open in its snapshot.
    rollout = site.state.rollouts.all().get(nodeset.nodeset_name)
    leaving = {name for name, out in rollout.out.items() if out.since >= now} if rollout else ()
    in_force = (held for held in snapshot.reservations if held.start <= now < held.end)
    keep, new, lacking = warm.choose(
        asked,
        [snapshot.nodes[name] for name in names if name in snapshot.nodes and name not in leaving],
        static=set(names[: nodeset.node_count_static]),
        reserved={node for held in in_force for node in held.nodes},
        startable=launchable.startable(site, snapshot, nodeset),
    )
    keep, new = slices.whole(site.config, keep), slices.whole(site.config, new)
    if why := _reason_to_let_go(site, nodeset, room):
        return WarmNodes(nodeset, asked, (), (), lacking + len(new) + len(keep), why)
    why = launchable.obstacle(site, snapshot, nodeset, room) or _too_brief(site, snapshot, nodeset)
    allowed = 0 if why else room.take(nodeset, len(new))
    allowed -= allowed % nodeset.hosts_per_slice
    if allowed < len(new):
        why = why or "the limits have no room that jobs do not need"
    lacking += len(new) - allowed
    reason = (why or "no other node is free") if lacking else None
    return WarmNodes(nodeset, asked, keep, new[:allowed], lacking, reason)


def _reason_to_let_go(site: Site, nodeset: Nodeset, room: SpareRoom) -> str | None:
    for stop in site.state.stops.all():
        if stop.kind == "pause" and stop.nodeset in (nodeset.nodeset_name, EVERYWHERE):
            return stop.explanation
    return "jobs wait for quota" if room.quota_is_wanted(nodeset) else room.spent_budget


def _too_brief(site: Site, snapshot: Snapshot, nodeset: Nodeset) -> str | None:
    """Slurm would delete each spare before the next pass, and that pass would make another."""
    seconds = idle.suspend_time(site.config, site.slurm.conf, nodeset.nodeset_name)
    if snapshot.last_pass and seconds < snapshot.now - snapshot.last_pass:
        return f"SuspendTime is {duration(seconds)}, and sync runs less often than that"
    return None


def plan(site: Site, snapshot: Snapshot) -> list[Step[WarmNodes | None]]:
    steps: list[Step[WarmNodes | None]] = []
    for found in survey(site, snapshot):
        hosts = hostlist.fold(found.power_up)
        steps.append(Step(found, f"power up {hosts}, to be warm" if hosts else ""))
    return steps or ([Step(None)] if site.state.spare_times.any_open() else [])


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[WarmNodes | None]]) -> None:
    found = [step.subject for step in steps if step.subject]
    _keep_up(site, snapshot, found)
    new = [name for nodes in found for name in nodes.power_up]
    started = service.power_up(site, new, slurm_texts.WARM)
    site.record("power_up", started, "powered up, to be warm")
    spares = {
        vm.id: vm.created if snapshot.nodes[name].booting else snapshot.now
        for nodes in found
        for name in nodes.keep
        for vm in snapshot.instances.get(name, ())
    }
    site.state.spare_times.carry_on(spares, snapshot.now)


def _keep_up(site: Site, snapshot: Snapshot, found: Sequence[WarmNodes]) -> None:
    known, now = site.state.notes.read(_RESTARTED, dict[str, float]) or {}, snapshot.now
    recent, due = {}, []
    # These power down as usual, so that the job that waits for them gets a new VM.
    in_the_way = lifetimes.ending_too_soon(site, snapshot) if found else set()
    for nodes in found:
        # Often enough that sync can miss a few passes.
        every = idle.suspend_time(site.config, site.slurm.conf, nodes.nodeset.nodeset_name) / 5
        for name in nodes.keep:
            if name in known and 0 <= now - known[name] < every:
                recent[name] = known[name]
            elif snapshot.nodes[name].up and name not in in_the_way:
                due.append(name)
    recent |= dict.fromkeys(idle.restart_idle_time(site, due), now)
    if recent != known:
        site.state.notes.put(_RESTARTED, recent)


TASK = Task("keep nodes warm", plan, apply)
