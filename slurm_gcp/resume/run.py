"""One resume, from the hostlist to the last node's fate."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from more_itertools import map_reduce

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fleet.site import Site
from slurm_gcp.gce.client import back_off
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.text import clock_time
from slurm_gcp.resume import plan, settle
from slurm_gcp.resume.attempt import Deadlines
from slurm_gcp.resume.launch import Launch
from slurm_gcp.resume.leftovers import Caller
from slurm_gcp.resume.outcome import Failure, Outcome, failure_of
from slurm_gcp.resume.release import Release
from slurm_gcp.resume.survey import (
    Survey,
    jobs_on,
    jobs_or,
    survey,
    wait_for_earlier_resumes,
    waiting_jobs,
)
from slurm_gcp.slurm import hostlist

_THREADS = 128
_HOLDING_NODES = "CONFIGURING,RUNNING,SUSPENDED"


def resume(site: Site, nodes: Sequence[str], jobs: Sequence[Job], *, by_slurm: bool) -> Outcome:
    """Create the VMs for nodes of ours, which the caller has claimed. `jobs` are the file's."""
    started = time.monotonic()
    caller = Caller(by_slurm, wait_for_earlier_resumes(site, nodes))
    return _Round(site, jobs, caller, started).run(nodes)


@dataclass(frozen=True)
class _Round:
    """One go at some nodes. Rounds after the first are for jobs that a release would end."""

    site: Site
    listed: Sequence[Job]
    caller: Caller
    started: float
    number: int = 0

    def run(self, nodes: Sequence[str]) -> Outcome:
        site = self.site
        nodesets = map_reduce(nodes, site.nodeset_name)
        with ThreadPoolExecutor(len(nodesets) + 1) as pool:
            asking = pool.submit(waiting_jobs, site, nodes, self.listed)
            surveys = {n: pool.submit(survey, site, e, asking.result) for n, e in nodesets.items()}
            jobs = asking.result()
            if not self.number:
                site.record("resume", nodes, "asked to power up", jobs)

            def launch(names: list[str]) -> Outcome:
                mine = [node for name in names for node in nodesets[name]]
                return self._launch(mine, {name: surveys[name].result() for name in names}, jobs)

            # A nodeset that is slow to answer holds up only those that share a job with it.
            tied = plan.linked([*nodesets], lambda n: plan.job_ties(jobs_on(nodesets[n], jobs)))
            return _side_by_side(partial(launch, names) for names in tied)

    def _launch(
        self, nodes: Sequence[str], surveys: Mapping[str, Survey | Failure], jobs: Sequence[Job]
    ) -> Outcome:
        site, early = self.site, Outcome()
        nodesets = map_reduce(nodes, site.nodeset_name)
        usable = {name: each for name, each in surveys.items() if isinstance(each, Survey)}
        for name, each in surveys.items():
            if isinstance(each, Failure):
                early.failures |= dict.fromkeys(nodesets[name], each)
            else:
                early.queued |= each.queued
        # No VM is made for a job that has already lost a node.
        early.skipped = settle.casualties(early.failures, jobs).spare.keys() & nodes
        settled = early.queued | early.skipped
        groups = [
            group
            for name, each in usable.items()
            for group in plan.plan_nodeset(
                site.config,
                site.config.nodeset[name],
                [node for node in nodesets[name] if node not in settled],
                jobs,
                each.menu.policy_size,
            )
        ]

        def launch(group: plan.Group) -> Outcome:
            known = usable[group.nodeset.nodeset_name]
            try:
                return Launch(site, known, group, self._deadlines(group.nodeset), self.caller).run()
            except Exception as error:
                return Outcome(failures=dict.fromkeys(group.nodes, failure_of(error)))

        def launch_and_settle(linked: list[plan.Group]) -> Outcome:
            outcome = _side_by_side(partial(launch, group) for group in linked)
            return self._settle(outcome, [job for group in linked for job in group.jobs])

        sets = plan.linked(groups, lambda group: plan.job_ties(group.jobs))
        tasks = [partial(launch_and_settle, each) for each in sets]
        if early.failures or early.queued:
            tasks.append(partial(self._settle, early, jobs))
        return _side_by_side(tasks)

    def _settle(self, outcome: Outcome, planned: Sequence[Job]) -> Outcome:
        site = self.site
        if site.dry_run:
            return outcome
        for why, nodes in map_reduce(outcome.unsure, outcome.unsure.__getitem__).items():
            message = f"cannot tell whether its VM exists, so sync will settle it: {why}"
            site.record("unsure", nodes, message, planned, level=logging.ERROR)
        served = [job for job in planned if outcome.failures.keys().isdisjoint(job.nodes)]
        with suppress(SlurmError):  # Sync would clear these too.
            site.slurm.tell(jobs_on(outcome.made, served), "")
        live = jobs_or(site, _HOLDING_NODES, []) if outcome.failures else []
        pause = max(2, 2 * back_off(self.number + 2))
        retry = settle.worth_retrying(outcome.failures, live)
        delayed = {n: outcome.failures.pop(n) for n in retry if self._time_left(n) > pause}
        if outcome.failures:
            Release(site, outcome, live, planned).run()
        # Other groups may go on for minutes, and must not keep sync off these nodes.
        done = [*outcome.made, *outcome.failures, *outcome.queued, *outcome.kept, *outcome.unsure]
        site.state.locks.finish(hostlist.compress(done))
        if delayed:
            self._retry(outcome, delayed, jobs_on(delayed, live), pause)
        return outcome

    def _retry(
        self, outcome: Outcome, delayed: Mapping[str, Failure], jobs: list[Job], pause: float
    ) -> None:
        site = self.site
        for job in jobs if not self.number else ():
            node = next(each for each in job.nodes if each in delayed)
            until = clock_time(time.time() + self._time_left(node))
            text = f"{delayed[node].message[:700]} Trying until {until}."
            with site.attempting("tell the job"):
                site.slurm.tell([job], text)
                site.slurm.notify(job, text)
        time.sleep(pause)
        site.cloud.catalog.forget()
        wanted = {node for job in jobs_or(site, _HOLDING_NODES, jobs) for node in job.nodes}
        again = replace(self, number=self.number + 1).run([n for n in delayed if n in wanted])
        # The job may have been cancelled, or be lost and leave VMs of this round behind.
        rest = Outcome(failures={n: why for n, why in delayed.items() if n not in wanted})
        rest.made = {n: outcome.made.pop(n) for job in jobs for n in job.nodes if n in outcome.made}
        if rest.failures or (again.failures and rest.made):
            rest.failures |= again.failures
            Release(site, rest, jobs_or(site, _HOLDING_NODES, []), jobs).run()
        outcome.absorb(again)
        outcome.absorb(rest)

    def _deadlines(self, nodeset: Nodeset) -> Deadlines:
        return Deadlines.of(nodeset, self.site.resume_timeout(nodeset), self.started)

    def _time_left(self, node: str) -> float:
        nodeset = self.site.config.nodeset[self.site.nodeset_name(node)]
        return self._deadlines(nodeset).launch - time.monotonic()


def _side_by_side(tasks: Iterable[Callable[[], Outcome]]) -> Outcome:
    tasks, total = list(tasks), Outcome()
    with ThreadPoolExecutor(_THREADS) as pool:
        for outcome in (pool.map if len(tasks) > 1 else map)(lambda task: task(), tasks):
            total.absorb(outcome)
    return total
