"""Keeping jobs clear of host maintenance, with a Slurm reservation for each node concerned."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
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


def reconcile(site: Site, snapshot: Snapshot) -> list[str]:
    """Return a sentence for each thing that was done, or in a dry run would be."""
    nodesets = {
        each.nodeset_name: each
        for each in managed_nodesets(site.config)
        if each.enable_maintenance_reservation or each.enable_opportunistic_maintenance
    }
    return _Upkeep(site, snapshot, nodesets).run() if nodesets else []


class _Upkeep:
    def __init__(self, site: Site, snapshot: Snapshot, nodesets: Mapping[str, Nodeset]) -> None:
        self._site = site
        self._snapshot = snapshot
        self._nodesets = nodesets
        self._now = clock.now()
        self._done: list[str] = []
        self._standing: dict[str, _Span] = {}
        self._others: list[SlurmReservation] = []
        self._sort(site.slurm.reservations())
        # By node, the VMs that have maintenance ahead of them or under way.
        self._due = {
            vm.name: (vm, vm.maintenance)
            for vm in snapshot.all_instances()
            if vm.maintenance and (vm.maintenance.ongoing or not vm.stopped)
            if vm.name in snapshot.nodes and site.nodeset_name(vm.name) in nodesets
        }
        for each in self._others:
            # Somebody else has the name that this node's would need.
            if each.name.endswith(_SUFFIX):
                self._due.pop(each.name.removesuffix(_SUFFIX), None)
        self._asked = {
            key: _Asked(when, refused)
            for key, (when, refused) in (site.state.notes.get(_ASKED) or {}).items()
            if abs(self._now - when) < _ASK_AGAIN_AFTER
        }

    def run(self) -> list[str]:
        ready = sorted(self._ready(), key=lambda node: self._due[node][1].start)
        ready = ready[:_MOST_STARTS_A_PASS]
        started = []
        if self._site.dry_run:
            started = ready
            self._done += [f"start the maintenance of {node} early: it is idle" for node in ready]
        elif ready:
            with self._site.best_effort("start maintenance early"):
                started = self._start_early(ready)
        for node in sorted((self._standing.keys() | self._due.keys()).difference(started)):
            with self._site.best_effort(f"bring reservation {node}{_SUFFIX} up to date"):
                self._follow(node)
        return self._done

    def _sort(self, reservations: Sequence[SlurmReservation]) -> None:
        for each in (each for each in reservations if each.end > self._now):
            node = each.name.removesuffix(_SUFFIX)
            fits = node != each.name and each.nodes == (node,)
            if fits and self._site.nodeset_name(node) in self._nodesets:
                self._standing[node] = _Span(each.start, each.end)
            else:
                self._others.append(each)

    def _nodeset(self, node: str) -> Nodeset:
        return self._nodesets[self._site.nodeset_name(node)]

    def _ready(self) -> Iterator[str]:
        """Yield the nodes whose maintenance could start now at no cost to anybody."""
        now, soon = self._now, self._now + _USUAL_LENGTH
        taken = _with_jobs(self._snapshot.jobs)
        taken.update(node for each in self._others if each.start < soon for node in each.nodes)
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

    def _start_early(self, nodes: Collection[str]) -> list[str]:
        """Shut jobs out first and look second, so that none can land after the look."""
        slurm = self._site.slurm
        for node in nodes:
            self._reserve(node, _Span(self._now, math.ceil(self._now + _USUAL_LENGTH)))
        states, taken = slurm.nodes(nodes), _with_jobs(slurm.jobs())
        free = [name for name, node in states.items() if _is_free(node) and name not in taken]
        # The call goes by name, and the name may have passed to a new VM since the listing.
        instances = [self._due[node][0] for node in free]
        fresh = self._site.cloud.instances.at((vm.zone, vm.name) for vm in instances)
        same = {vm.id for vm in fresh.instances}
        return [vm.name for vm in instances if vm.id in same and self._ask(vm)]

    def _ask(self, vm: Instance) -> bool:
        """Return whether the maintenance may have started."""
        site = self._site
        self._note(vm, refused=False)
        try:
            site.cloud.instances.start_maintenance(vm)
        except CloudError as error:
            # A request that got no answer may have been granted.
            unsure = isinstance(error, Transient)
            self._note(vm, refused=not unsure)
            message = f"could not start its maintenance early: {error}"
            site.record("maintenance_failed", [vm.name], message, level=logging.ERROR)
            site.problems.append(f"Could not start the maintenance of {vm.name}: {error}")
            return unsure
        self._tell("started", vm.name, f"start the maintenance of {vm.name} early: it is idle")
        return True

    def _note(self, vm: Instance, *, refused: bool) -> None:
        self._asked[vm.id] = _Asked(self._now, refused)
        self._site.state.notes.put(_ASKED, self._asked)

    def _follow(self, node: str) -> None:
        standing, wanted = self._standing.get(node), self._wanted(node)
        if wanted and not (standing and _agree(standing, wanted, self._now)):
            self._reserve(node, wanted)
            until = f"from {clock_time(wanted.start)} to {clock_time(wanted.end)}"
            self._tell("reserved", node, f"reserve {node} for host maintenance {until}")
        elif standing and not wanted and not self._in_doubt(node):
            if not self._site.dry_run:
                self._site.slurm.unreserve(node + _SUFFIX)
            why = "no maintenance needs it" if node in self._snapshot.instances else "it has no VM"
            self._tell("released", node, f"end the maintenance reservation of {node}: {why}")

    def _wanted(self, node: str) -> _Span | None:
        if node not in self._due:
            return None
        vm, window = self._due[node]
        asked = self._asked.get(vm.id)
        if window.ongoing or (asked and not asked.refused):
            return _while_at_work(_announced(window), self._standing.get(node), self._now)
        span = _announced(window)
        if self._nodeset(node).enable_maintenance_reservation and span.end > self._now:
            return _Span(max(span.start, self._now), span.end)
        return None

    def _in_doubt(self, node: str) -> bool:
        snapshot = self._snapshot
        return node not in snapshot.instances and self._nodeset(node).region in snapshot.unreachable

    def _reserve(self, node: str, span: _Span) -> None:
        standing, now = self._standing.get(node), clock.now()
        # Slurm does not move the start of a reservation that has begun.
        begun = standing is not None and max(standing.start, span.start) <= now
        if not self._site.dry_run:
            start = None if begun else max(span.start, now)
            self._site.slurm.reserve(
                node + _SUFFIX, [node], start=start, end=span.end, flags=_FLAGS
            )
        self._standing[node] = span

    def _tell(self, what: str, node: str, sentence: str) -> None:
        self._done.append(sentence)
        if not self._site.dry_run:
            self._site.record(f"maintenance_{what}", [node], sentence)


def _announced(window: Maintenance) -> _Span:
    end = window.end if window.end > window.start else window.start + _USUAL_LENGTH
    return _Span(math.floor(window.start), math.ceil(end))


def _while_at_work(announced: _Span, standing: _Span | None, now: float) -> _Span:
    """Cover work that may have begun before its window, or may outlast it."""
    longest = math.ceil(now + _USUAL_LENGTH)
    if announced.start <= now < announced.end - _MARGIN:
        return _Span(now, announced.end)
    if standing and now + _MARGIN < standing.end <= longest:
        return _Span(now, standing.end)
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
