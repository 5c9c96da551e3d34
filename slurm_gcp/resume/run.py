"""One resume, from the hostlist to the last node's fate."""

import logging
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from more_itertools import map_reduce

from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fleet import flex, vms
from slurm_gcp.fleet.site import Site
from slurm_gcp.gce.client import back_off
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, SlurmError, SlurmGcpError, StateError
from slurm_gcp.model.text import clock_time
from slurm_gcp.resume import plan, settle
from slurm_gcp.resume.attempt import Deadlines
from slurm_gcp.resume.launch import Launch
from slurm_gcp.resume.leftovers import Caller
from slurm_gcp.resume.offerings import Closed, Menu
from slurm_gcp.resume.outcome import Failure, Outcome
from slurm_gcp.resume.release import Release
from slurm_gcp.slurm import hostlist

log = logging.getLogger(__name__)

_THREADS = 128
_HOLDING_NODES = "CONFIGURING,RUNNING,SUSPENDED"
_LONGEST_WAIT_FOR_ANOTHER = 120


@dataclass(frozen=True, slots=True)
class Request:
    nodes: Sequence[str]
    # From the resume file, in Slurm's order.
    jobs: Sequence[Job] = ()
    by_slurm: bool = False


@dataclass(frozen=True, slots=True)
class _Survey:
    """What the cloud says of one nodeset."""

    menu: Menu
    existing: Mapping[str, list[Instance]]
    queued: set[str]


def resume(site: Site, request: Request) -> Outcome:
    """Create the VMs for nodes of ours. The caller holds the claim on them."""
    return _Resume(site, request).run()


class _Resume:
    def __init__(self, site: Site, request: Request) -> None:
        self._site = site
        self._request = request
        self._started = time.monotonic()
        self._caller = Caller(request.by_slurm)

    def run(self) -> Outcome:
        self._wait_for_earlier_resumes()
        return self._round(self._request.nodes, number=0)

    def _round(self, nodes: Sequence[str], number: int) -> Outcome:
        """Launch the nodes. Rounds after the first are for jobs that a release would end."""
        site, outcome = self._site, Outcome()
        by_nodeset = map_reduce(nodes, site.nodeset_name)
        with ThreadPoolExecutor(_THREADS) as pool:
            asking = pool.submit(self._jobs, set(nodes))
            surveys = {
                name: pool.submit(self._survey, name, some, asking)
                for name, some in by_nodeset.items()
            }
            jobs = asking.result()
            if not number:
                site.record("resume", nodes, "asked to power up", jobs)
            # A nodeset that is slow to answer holds up only those that share a job with it.
            tied = plan.linked(
                list(by_nodeset), lambda name: plan.job_ties(_jobs_on(by_nodeset[name], jobs))
            )
            tasks = [
                pool.submit(
                    self._launch_nodesets,
                    {n: (by_nodeset[n], surveys[n]) for n in names},
                    jobs,
                    number,
                )
                for names in tied
            ]
            for task in tasks:
                outcome.absorb(task.result())
        return outcome

    def _launch_nodesets(
        self,
        nodesets: Mapping[str, tuple[list[str], "Future[_Survey | Failure]"]],
        jobs: Sequence[Job],
        number: int,
    ) -> Outcome:
        site, outcome = self._site, Outcome()
        surveys: dict[str, _Survey] = {}
        for name, (nodes, pending) in nodesets.items():
            survey = pending.result()
            if isinstance(survey, Failure):
                outcome.failures |= dict.fromkeys(nodes, survey)
            else:
                surveys[name] = survey
                outcome.queued |= survey.queued
        # No VM is made for a job that has already lost a node.
        spare = settle.casualties(outcome.failures, jobs).spare
        outcome.skipped = {
            node for nodes, _ in nodesets.values() for node in nodes if node in spare
        }
        groups = [
            group
            for name, survey in surveys.items()
            for group in plan.plan_nodeset(
                site.config,
                site.config.nodeset[name],
                [n for n in nodesets[name][0] if outcome.is_open(n) and n not in spare],
                jobs,
                survey.menu.policy_size,
            )
        ]
        with ThreadPoolExecutor(_THREADS) as pool:
            tasks = [pool.submit(self._settle, outcome, jobs, number)] + [
                pool.submit(self._launch_linked, some, surveys, number)
                for some in plan.linked(groups, lambda group: plan.job_ties(group.jobs))
            ]
        return _sum([task.result() for task in tasks])

    def _launch_linked(
        self, groups: Sequence[plan.Group], surveys: Mapping[str, _Survey], number: int
    ) -> Outcome:
        def launch(group: plan.Group) -> Outcome:
            survey = surveys[group.nodeset.nodeset_name]
            deadlines = self._deadlines(group.nodeset)
            try:
                return Launch(
                    self._site, survey.menu, group, survey.existing, deadlines, self._caller
                ).run()
            except Exception as error:
                return Outcome(failures=dict.fromkeys(group.nodes, _failure(error)))

        with ThreadPoolExecutor(_THREADS) as pool:
            outcome = _sum(list((pool.map if len(groups) > 1 else map)(launch, groups)))
        return self._settle(outcome, [job for group in groups for job in group.jobs], number)

    def _settle(self, outcome: Outcome, planned: Sequence[Job], number: int) -> Outcome:
        site = self._site
        if site.dry_run:
            return outcome
        for why, nodes in map_reduce(outcome.unsure, outcome.unsure.__getitem__).items():
            message = f"cannot tell whether its VM exists, so sync will settle it: {why}"
            site.record("unsure", nodes, message, planned, level=logging.ERROR)
        served = [job for job in planned if outcome.failures.keys().isdisjoint(job.nodes)]
        with suppress(SlurmError):  # Sync would clear these too.
            site.slurm.tell([job for job in served if outcome.made.keys() & job.nodes], "")
        if not outcome.failures:
            return outcome
        live = self._live_jobs(_HOLDING_NODES)
        pause = max(2, 2 * back_off(number + 2))
        retry = [
            n for n in settle.worth_retrying(outcome.failures, live) if self._has_time(n, pause)
        ]
        delayed = {node: outcome.failures.pop(node) for node in retry}
        if outcome.failures:
            Release(site, outcome, live, planned).run()
        if delayed:
            self._retry(outcome, delayed, live, number, pause)
        return outcome

    def _retry(
        self,
        outcome: Outcome,
        delayed: Mapping[str, Failure],
        live: Sequence[Job],
        number: int,
        pause: float,
    ) -> None:
        site = self._site
        jobs = _jobs_on(delayed, live)
        for job in jobs if not number else ():
            node = next(each for each in job.nodes if each in delayed)
            left = (
                self._deadlines(site.config.nodeset[site.nodeset_name(node)]).launch
                - time.monotonic()
            )
            text = f"{delayed[node].message[:700]} Trying until {clock_time(time.time() + left)}."
            with site.attempting("tell the job"):
                site.slurm.tell([job], text)
                site.slurm.notify(job, text)
        time.sleep(pause)
        site.cloud.catalog.forget()
        live = self._live_jobs(_HOLDING_NODES)
        wanted = {node for job in live for node in job.nodes}
        again = self._round([node for node in delayed if node in wanted], number + 1)
        outcome.absorb(again)
        # The job was cancelled meanwhile, or is lost and leaves VMs from an earlier round behind.
        rest = Outcome(
            made={
                node: outcome.made[node]
                for job in jobs
                for node in job.nodes
                if node in outcome.made
            },
            failures={node: why for node, why in delayed.items() if node not in wanted},
        )
        if rest.failures or (again.failures and rest.made):
            rest.failures |= again.failures
            Release(site, rest, self._live_jobs(_HOLDING_NODES), jobs).run()
            outcome.made = {k: vm for k, vm in outcome.made.items() if k not in rest.failures}
            outcome.failures |= rest.failures

    def _survey(
        self, name: str, nodes: list[str], asking: "Future[list[Job]]"
    ) -> _Survey | Failure:
        site = self._site
        nodeset = nodeset_of(site.config, nodes[0])
        if not isinstance(nodeset, Nodeset):
            return Failure("invalid", f"nodeset_tpu.{name}: TPU nodesets are not supported.")
        if stop := site.state.stops.on(name):
            return Failure("closed", stop.explanation)
        try:
            with ThreadPoolExecutor(1) as pool:
                menu = pool.submit(Menu, site, nodeset)
                zones = site.region_zones(nodeset.region)
                names = {
                    node
                    for job in _jobs_on(nodes, asking.result())
                    for node in job.nodes
                    if site.nodeset_name(node) == name
                }
                listing = vms.named(site, names.union(nodes), zones)
                groups = (
                    flex.our_groups(site, [nodeset]) if flex.queues_for_capacity(nodeset) else []
                )
                queued = {node for group in groups for node in flex.queued_nodes(group)}
                for zone, error in listing.unreachable.items():
                    log.warning("Could not look for leftover VMs in %s: %s", zone, error)
                existing = map_reduce(listing.instances, lambda each: each.name)
                return _Survey(menu.result(), existing, queued.intersection(nodes))
        except Exception as error:
            return _failure(error)

    def _jobs(self, nodes: set[str]) -> list[Job]:
        """Return the jobs that wait for the nodes, of which the resume file says too little."""
        live = {job.id: job for job in self._live_jobs("CONFIGURING")}
        listed = [live.pop(job.id, job) for job in self._request.jobs]
        return _jobs_on(nodes, [*listed, *live.values()])

    def _live_jobs(self, states: str) -> list[Job]:
        try:
            return self._site.slurm.jobs(states=states)
        except SlurmError as error:
            log.warning("Going on without Slurm's list of jobs: %s", error)
            return []

    def _deadlines(self, nodeset: Nodeset) -> Deadlines:
        return Deadlines.of(nodeset, self._site.resume_timeout(nodeset), self._started)

    def _has_time(self, node: str, pause: float) -> bool:
        nodeset = self._site.config.nodeset[self._site.nodeset_name(node)]
        return time.monotonic() + pause < self._deadlines(nodeset).launch

    def _wait_for_earlier_resumes(self) -> None:
        """Let another resume of these nodes finish, or we would take its VMs for leftovers."""
        site, nodes, began = self._site, set(self._request.nodes), time.time()
        with suppress(StateError):
            while not site.dry_run and time.monotonic() < self._started + _LONGEST_WAIT_FOR_ANOTHER:
                claims = [each for each in site.state.locks.claims() if each.alive]
                order = sorted(claims, key=lambda each: (each.since, each.invocation))
                earlier = takewhile(lambda each: each.invocation != site.invocation, order)
                if all(nodes.isdisjoint(hostlist.expand(each.nodes)) for each in earlier):
                    return
                self._caller = self._caller._replace(waited_since=began)
                time.sleep(0.2)


def _jobs_on(nodes: Collection[str], jobs: Iterable[Job]) -> list[Job]:
    wanted = set(nodes)
    return [job for job in jobs if not wanted.isdisjoint(job.nodes)]


def _sum(outcomes: Iterable[Outcome]) -> Outcome:
    total = Outcome()
    for outcome in outcomes:
        total.absorb(outcome)
    return total


def _failure(error: Exception) -> Failure:
    """Turn anything into a failure, so that even a bug of ours strands no job."""
    if isinstance(error, CloudError):
        return Failure(error.kind, str(error), passing=error.kind == "transient")
    if isinstance(error, Closed):
        return Failure("closed", str(error))
    if not isinstance(error, SlurmGcpError | OSError):
        log.error("This is a bug in slurm-gcp.", exc_info=error)
        return Failure("transient", f"slurm-gcp failed: {error!r}")
    return Failure("invalid", str(error))
