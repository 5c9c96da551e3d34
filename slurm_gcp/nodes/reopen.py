"""Ending a pause, a stop or a cooldown, and everything that came with it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from slurm_gcp import clock
from slurm_gcp.config.names import managed_nodesets
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import region_of
from slurm_gcp.model.cluster import Cooldown, Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.history import EVERYWHERE, Stop
from slurm_gcp.nodes import cooldowns, pauses, service
from slurm_gcp.site import Site
from slurm_gcp.state.boots import Image


@dataclass(slots=True)
class Reopening:
    stops: list[Stop] = field(default_factory=list)
    cooldowns: list[Cooldown] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)


def reopen(site: Site, nodesets: Collection[str], *, after_trial: bool = False) -> Reopening:
    """Reopen these nodesets, or with EVERYWHERE among them all. A dry run forgets on a copy.

    `after_trial` says that no person asked for it, so a nodeset that is paused too stays closed.
    """
    result = Reopening()
    every = {nodeset.nodeset_name for nodeset in managed_nodesets(site.config)}
    names = every if EVERYWHERE in nodesets else set(nodesets)
    with suppress(SlurmError):
        pauses.recover_from_reasons(site, lambda: site.slurm.nodes().values())
    with site.best_effort("end the pause"), site.state.database.transaction():
        paused = {stop.nodeset for stop in site.state.stops.all() if stop.kind == "pause"}
        if after_trial and not paused.isdisjoint((*names, EVERYWHERE)):
            return result
        result.stops = _forget(site, names, every)
        for name in names:
            _start_afresh(site, name, after_trial=after_trial)
    # Before any node is free, while the jobs are still waiting.
    with site.best_effort("let the waiting jobs start"):
        result.jobs = _wake(site, names)
    with site.best_effort("end the cooldowns"):
        result.cooldowns = [
            cooldown for cooldown in cooldowns.active(site.slurm) if cooldown.nodeset in names
        ]
        for cooldown in result.cooldowns if not site.dry_run else ():
            site.slurm.unreserve(cooldown.name)
    with site.best_effort("put the nodes back into scheduling"):
        # A future reservation's window is not for us to open.
        nodes = [
            node
            for node in site.slurm.nodes().values()
            if node.drained and site.nodeset_name(node.name) in names
            if result.stops and slurm_texts.read_stop(node.reason)
        ]
        result.nodes = [node.name for node in nodes]
        if not site.dry_run:
            service.restore(site, nodes, vms_are_gone=False)
            site.record("reopened", result.nodes, "its nodeset was reopened")
    return result


def _forget(site: Site, names: set[str], every: set[str]) -> list[Stop]:
    state = site.state
    with state.database.transaction():
        stops = state.stops.all()
        ended = [
            stop
            for stop in stops
            if stop.nodeset in (*names, EVERYWHERE) or stop.nodeset not in every
        ]
        state.stops.remove(stop.nodeset for stop in ended)
        for stop in ended:
            # The nodesets that were not named stay paused.
            for name in every - names if stop.nodeset == EVERYWHERE else ():
                state.stops.add(stop._replace(nodeset=name))
        regions = {site.config.nodeset[name].region for name in names}
        current = state.shortages.current(clock.now())
        state.shortages.forget(
            shortage for shortage in current if region_of(shortage.stock.zone) in regions
        )
    return ended


def _start_afresh(site: Site, nodeset: str, *, after_trial: bool) -> None:
    """Forget the failures so far. Only a person's word also ends the growth of the pauses."""
    old = site.state.boots.image(nodeset)
    trials, began = (old.trials, old.trial_began) if after_trial else (0, 0)
    image = Image(old.fingerprint, since=clock.now(), trials=trials, trial_began=began)
    site.state.boots.set_image(nodeset, image)


def _wake(site: Site, names: set[str]) -> list[Job]:
    ours = [
        deferral
        for deferral in site.state.deferrals.all()
        if deferral.nodeset in names and not deferral.need
    ]
    pending = {
        job.id: job
        for job in site.slurm.jobs(states="PENDING", ids=[deferral.job for deferral in ours])
    }
    jobs = [
        pending[deferral.job]
        for deferral in ours
        if deferral.job in pending and deferral.holds_back(pending[deferral.job])
    ]
    if not site.dry_run:
        site.slurm.set_start(jobs, None)
    site.state.deferrals.remove(deferral.job for deferral in ours)
    still_closed = pauses.by_stops(site.config, site.state.stops.all())
    pauses.tell_waiting_jobs(site, still_closed, site.slurm.jobs(states="PENDING"))
    return jobs
