"""Keeping jobs clear of host maintenance, with a Slurm reservation for each node concerned."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model.cloud import Instance, Maintenance
from slurm_gcp.model.cluster import Job, Node, SlurmReservation
from slurm_gcp.model.errors import CloudError, Transient
from slurm_gcp.model.text import clock_time
from slurm_gcp.policy import ownership
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

# As Google's scripts name them, so that a switching site's are taken over.
_SUFFIX = "_maintenance"
# MAINT also keeps out the jobs of any other reservation on the node.
_FLAGS = "MAINT,IGNORE_JOBS"
# For work whose end is not known. The reservation is renewed when `_MARGIN` of it is left.
_USUAL_LENGTH = 3 * 3600
_MARGIN = 600
_ASK_AGAIN_AFTER = 600
_MOST_STARTS_A_PASS = 20
_ASKED = "maintenance_asked"


class _Span(NamedTuple):
    start: float
    end: float


class _Asked(NamedTuple):
    """A request to start early. The VM may take a while to show that it was granted."""

    when: float
    refused: bool


class Change(NamedTuple):
    """A node's reservation as it is and as it should be, unless its VM's maintenance starts now."""

    node: str
    current: _Span | None
    wanted: _Span | None
    start_early: Instance | None = None


def plan(site: Site, snapshot: Snapshot) -> list[Step[Change]]:
    nodesets = {
        nodeset.nodeset_name: nodeset
        for nodeset in managed_nodesets(site.config)
        if nodeset.enable_maintenance_reservation or nodeset.enable_opportunistic_maintenance
    }
    return list(_Planner(site, snapshot, nodesets).steps()) if nodesets else []


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Change]]) -> list[Step[Change]]:
    done = []
    if early := [step for step in steps if step.subject.start_early]:
        with site.best_effort("start maintenance early"):
            done += _start_early(site, early)
    for step in steps:
        node, current, wanted, start_early = step.subject
        if not start_early:
            with site.best_effort(f"bring reservation {node}{_SUFFIX} up to date"):
                _reserve(site, node, current, wanted)
                site.record(
                    f"maintenance_{'reserved' if wanted else 'released'}", [node], step.sentence
                )
                done.append(step)
    return done


class _Planner:
    def __init__(self, site: Site, snapshot: Snapshot, nodesets: Mapping[str, Nodeset]) -> None:
        self._site, self._snapshot, self._nodesets = site, snapshot, nodesets
        self._now = clock.now()
        self._asked = _asked(site)
        self._ours: dict[str, _Span] = {}
        self._others: list[SlurmReservation] = []
        for reservation in (found for found in site.slurm.reservations() if found.end > self._now):
            node = reservation.name.removesuffix(_SUFFIX)
            fits = node != reservation.name and reservation.nodes == (node,)
            if fits and site.nodeset_name(node) in nodesets:
                self._ours[node] = _Span(reservation.start, reservation.end)
            else:
                self._others.append(reservation)
        taken = {reservation.name for reservation in self._others}
        # By node, the VMs that have maintenance ahead of them or under way.
        self._due = {
            vm.name: (vm, vm.maintenance)
            for vm in snapshot.all_instances()
            if vm.maintenance and (vm.maintenance.ongoing or not vm.stopped)
            if vm.name in snapshot.nodes and site.nodeset_name(vm.name) in nodesets
            if vm.name + _SUFFIX not in taken
        }

    def steps(self) -> Iterator[Step[Change]]:
        ready = sorted(self._ready(), key=lambda node: self._due[node][1].start)
        ready = ready[:_MOST_STARTS_A_PASS]
        for node in ready:
            change = Change(node, self._ours.get(node), self._wanted(node), self._due[node][0])
            yield Step(change, f"start the maintenance of {node} early: it is idle")
        for node in sorted((self._ours.keys() | self._due.keys()).difference(ready)):
            current, wanted = self._ours.get(node), self._wanted(node)
            change = Change(node, current, wanted)
            if wanted and not (current and _agree(current, wanted, self._now)):
                when = f"from {clock_time(wanted.start)} to {clock_time(wanted.end)}"
                yield Step(change, f"reserve {node} for host maintenance {when}")
            elif current and not wanted and not self._in_doubt(node):
                has_vm = node in self._snapshot.instances
                why = "no maintenance needs it" if has_vm else "it has no VM"
                yield Step(change, f"end the maintenance reservation of {node}: {why}")

    def _nodeset(self, node: str) -> Nodeset:
        return self._nodesets[self._site.nodeset_name(node)]

    def _ready(self) -> Iterator[str]:
        """Yield the nodes whose maintenance could start now at no cost to anybody."""
        now, soon = self._now, self._now + _USUAL_LENGTH
        taken = _with_jobs(self._snapshot.jobs)
        taken.update(node for other in self._others if other.start < soon for node in other.nodes)
        for node, (vm, window) in self._due.items():
            if (
                self._nodeset(node).enable_opportunistic_maintenance
                and window.can_reschedule
                and not (window.ongoing or vm.id in self._asked or ownership.held_until(vm, now))
                and vm.status == "RUNNING"
                and node not in taken
                and _is_free(self._snapshot.nodes[node])
            ):
                yield node

    def _wanted(self, node: str) -> _Span | None:
        if node not in self._due:
            return None
        vm, window = self._due[node]
        asked, span = self._asked.get(vm.id), _announced(window)
        if window.ongoing or (asked and not asked.refused):
            return _while_at_work(span, self._ours.get(node), self._now)
        if self._nodeset(node).enable_maintenance_reservation and span.end > self._now:
            return _Span(max(span.start, self._now), span.end)
        return None

    def _in_doubt(self, node: str) -> bool:
        snapshot = self._snapshot
        return node not in snapshot.instances and self._nodeset(node).region in snapshot.unreachable


def _start_early(site: Site, steps: Sequence[Step[Change]]) -> list[Step[Change]]:
    """Shut jobs out first and look second, so that none can land after the look."""
    now, nodes = clock.now(), [step.subject.node for step in steps]
    at_work = _Span(now, math.ceil(now + _USUAL_LENGTH))
    for step in steps:
        _reserve(site, step.subject.node, step.subject.current, at_work)
    states, taken = site.slurm.nodes(nodes), _with_jobs(site.slurm.jobs())
    free = {name for name, node in states.items() if _is_free(node) and name not in taken}
    # The call goes by name, and the name may have passed to a new VM since the listing.
    instances = (vm for step in steps if (vm := step.subject.start_early) and vm.name in free)
    same = {
        vm.id for vm in site.cloud.instances.at((vm.zone, vm.name) for vm in instances).instances
    }
    started = []
    for step in steps:
        node, _, wanted, vm = step.subject
        if vm and vm.id in same and (granted := _ask(site, vm)) is not False:
            if granted:
                site.record("maintenance_started", [node], step.sentence)
                started.append(step)
        else:
            _reserve(site, node, at_work, wanted)
    return started


def _ask(site: Site, vm: Instance) -> bool | None:
    """Return whether the maintenance has started, or None if there was no answer."""

    def note(*, refused: bool) -> None:
        site.state.notes.put(_ASKED, _asked(site) | {vm.id: _Asked(clock.now(), refused)})

    note(refused=False)
    try:
        site.cloud.instances.start_maintenance(vm)
    except CloudError as error:
        unsure = isinstance(error, Transient)
        note(refused=not unsure)
        message = f"could not start its maintenance early: {error}"
        site.record("maintenance_failed", [vm.name], message, level=logging.ERROR)
        site.problems.append(f"Could not start the maintenance of {vm.name}: {error}")
        return None if unsure else False
    return True


def _asked(site: Site) -> dict[str, _Asked]:
    known = site.state.notes.read(_ASKED, dict[str, _Asked]) or {}
    return {
        key: ask for key, ask in known.items() if abs(clock.now() - ask.when) < _ASK_AGAIN_AFTER
    }


def _reserve(site: Site, node: str, current: _Span | None, wanted: _Span | None) -> None:
    if wanted is None:
        site.slurm.unreserve(node + _SUFFIX)
        return
    now = clock.now()
    # Slurm does not move the start of a reservation that has begun.
    begun = current is not None and max(current.start, wanted.start) <= now
    start = None if begun else max(wanted.start, now)
    site.slurm.reserve(node + _SUFFIX, [node], start=start, end=wanted.end, flags=_FLAGS)


def _announced(window: Maintenance) -> _Span:
    end = window.end if window.end > window.start else window.start + _USUAL_LENGTH
    return _Span(math.floor(window.start), math.ceil(end))


def _while_at_work(announced: _Span, current: _Span | None, now: float) -> _Span:
    """Cover work that may have begun before its window, or may outlast it."""
    longest = math.ceil(now + _USUAL_LENGTH)
    if announced.start <= now < announced.end - _MARGIN:
        return _Span(now, announced.end)
    if current and now + _MARGIN < current.end <= longest:
        return _Span(now, current.end)
    return _Span(now, longest)


def _agree(one: _Span, other: _Span, now: float) -> bool:
    return (max(one.start, now), one.end) == (max(other.start, now), other.end)


def _is_free(node: Node) -> bool:
    # A planned node is being kept for a large job, which would lose its turn.
    spoken_for = not node.state.isdisjoint(("planned", "not_responding", "power_down"))
    return node.up and "idle" in node.state and not (node.busy or node.drained or spoken_for)


def _with_jobs(jobs: Sequence[Job]) -> set[str]:
    """A node whose job is suspended shows as idle."""
    return {node for job in jobs if job.holds_nodes for node in job.nodes}


TASK = Task("attend to host maintenance", plan, apply)
