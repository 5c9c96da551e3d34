"""Nodesets in which nothing may be launched: paused, stopped, or outside their reserved window."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets, nodeset_of
from slurm_gcp.config.schema import Config
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import FutureReservation
from slurm_gcp.model.cluster import Job, Node
from slurm_gcp.model.errors import StateError
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.model.slurm_texts import CLOSED, CLOSED_NOTICE, EARLIER, HELD, WINDOW
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import comments
from slurm_gcp.site import Site
from slurm_gcp.slurm.controller import as_reason
from slurm_gcp.state.handover import SHARED

log = logging.getLogger(__name__)

_STOPS_KNOWN = f"{SHARED}stops_known"


def by_stops(config: Config, stops: Iterable[Stop]) -> dict[str, str]:
    """Return why each stopped nodeset is closed."""
    return {
        nodeset.nodeset_name: stop.explanation
        for stop in stops
        for nodeset in managed_nodesets(config)
        if stop.nodeset in (nodeset.nodeset_name, EVERYWHERE)
    }


def by_window(future: FutureReservation, now: float) -> str | None:
    """Return why a future reservation cannot be used now, if it cannot."""
    if future.is_open(now):
        return None
    if future.called_off:
        return f"{WINDOW} {future.name} is {future.status.lower()}"
    if now < future.start:
        return f"{WINDOW} {future.name} opens at {clock_time(future.start)}"
    if now >= future.end:
        return f"{WINDOW} {future.name} ended at {clock_time(future.end)}"
    return f"{WINDOW} {future.name} is due, but its status is {future.status}"


def node_reason(closed_reason: str) -> str:
    return as_reason(CLOSED + closed_reason)


def notices(
    config: Config, closed_reasons: Mapping[str, str], jobs: Iterable[Job]
) -> dict[str, list[Job]]:
    """Return the text that waiting jobs should have, for those that have another."""

    def notice(partitions: str) -> str:
        names = {
            name
            for partition in partitions.split(",")
            if partition in config.partitions
            for name in config.partitions[partition].partition_nodeset
        }
        return "; ".join(
            f"{CLOSED_NOTICE}{name}: {closed_reasons[name]}"
            for name in sorted(names & closed_reasons.keys())
        )

    changes: dict[str, list[Job]] = {}
    waiting = (job for job in jobs if job.state == "PENDING")
    for partitions, there in map_reduce(waiting, lambda job: job.partition).items():
        text = notice(partitions)
        for job in there:
            # What the job was told before still holds, and is all that is left afterwards.
            earlier = slurm_texts.our_text(job.admin_comment)
            if earlier.startswith(CLOSED_NOTICE):
                earlier = earlier.partition(EARLIER)[2]
            whole = EARLIER.join(filter(None, (text, earlier)))
            relevant = text or earlier != slurm_texts.our_text(job.admin_comment)
            if (
                relevant
                and slurm_texts.with_our_text(job.admin_comment, whole) != job.admin_comment
            ):
                changes.setdefault(whole, []).append(job)
    return changes


def close(site: Site, stop: Stop) -> list[str]:
    """Stop launches, drain the powered-down nodes and tell the waiting jobs. Return the nodes.

    Sync does the same for nodes that power down and jobs that arrive later.
    """
    site.state.stops.add(stop)
    closed_reasons = by_stops(site.config, site.state.stops.all())
    drained: list[str] = []
    with site.best_effort("drain the nodes; the next sync will"):
        off = (node for node in site.slurm.nodes().values() if node.off or node.going_down)
        idle = (
            node
            for node in off
            if not (node.marked_by_administrator or (node.drained and node.reason == HELD))
        )
        for name, nodes in _by_nodeset(site, idle).items():
            if name in closed_reasons and stop.nodeset in (name, EVERYWHERE):
                drained += nodes
                if not site.dry_run:
                    site.slurm.set_state(nodes, "DRAIN", node_reason(closed_reasons[name]))
        level = logging.INFO if stop.kind == "pause" else logging.ERROR
        site.record("closed", drained, stop.explanation, level=level)
        tell_waiting_jobs(site, closed_reasons, site.slurm.jobs(states="PENDING"))
    return drained


def recover_from_reasons(site: Site, nodes: Callable[[], Iterable[Node]]) -> None:
    """Give a new database that was handed nothing the pauses and stops that the nodes show."""
    state = site.state
    if state.notes.get(_STOPS_KNOWN) or state.database.trouble:
        return
    reasons = {node.reason for node in nodes() if node.drained}
    with suppress(StateError), state.database.transaction():
        known = {(stop.nodeset, stop.kind) for stop in state.stops.all()}
        for cause, reason, nodeset in filter(None, map(slurm_texts.read_stop, reasons)):
            stop = Stop(nodeset or EVERYWHERE, "pause", reason, clock.now())
            stop = stop._replace(kind="boot_failures") if cause is Cause.STOPPED else stop
            if (stop.nodeset, stop.kind) not in known:
                state.stops.add(stop)
        state.notes.put(_STOPS_KNOWN, True)


def tell_waiting_jobs(site: Site, closed_reasons: Mapping[str, str], jobs: Collection[Job]) -> None:
    comments.tell(site, notices(site.config, closed_reasons, jobs))


def _by_nodeset(site: Site, nodes: Iterable[Node]) -> dict[str, list[str]]:
    ours = (node.name for node in nodes if nodeset_of(site.config, node.name))
    return map_reduce(ours, site.nodeset_name)
