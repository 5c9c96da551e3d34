"""One resume, from the hostlist to the last node's fate."""

import logging
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import HOLDING_NODES, Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.launch import Failure, Outcome, failure_of
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes.fail import Release
from slurm_gcp.policy import after_failure, launch_plan
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.resume.launch import Launch
from slurm_gcp.resume.leftovers import Caller
from slurm_gcp.resume.prepare import (
    Prepared,
    jobs_on,
    live_jobs,
    survey,
    wait_for_earlier_resumes,
    waiting_jobs,
)
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

_THREADS = 128
_HOLDING_NODES = ",".join(HOLDING_NODES)


def resume(site: Site, nodes: Sequence[str], jobs: Sequence[Job], *, by_slurm: bool) -> Outcome:
    """Create the VMs for nodes of ours, which the caller has claimed. `jobs` are the file's."""
    started = clock.monotonic()
    current = _Round(site, jobs, Caller(by_slurm, wait_for_earlier_resumes(site, nodes)), started)
    outcome = current.run(nodes)
    while outcome.delayed:
        clock.sleep(current.pause * random.uniform(0.7, 1))
        current = replace(current, number=current.number + 1)
        current.retry(outcome)
    return outcome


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
            tied = launch_plan.linked(
                [*nodesets], lambda n: launch_plan.job_ties(jobs_on(nodesets[n], jobs))
            )
            return _side_by_side(partial(launch, names) for names in tied)

    def _launch(
        self, nodes: Sequence[str], surveys: Mapping[str, Prepared | Failure], jobs: Sequence[Job]
    ) -> Outcome:
        site, early = self.site, Outcome()
        nodesets = map_reduce(nodes, site.nodeset_name)
        usable = {name: each for name, each in surveys.items() if isinstance(each, Prepared)}
        for name, each in surveys.items():
            if isinstance(each, Failure):
                early.failures |= dict.fromkeys(nodesets[name], each)
            else:
                early.queued |= each.queued
        # No VM is made for a job that has already lost a node.
        early.skipped = after_failure.casualties(early.failures, jobs).spare.keys() & nodes
        settled = early.queued | early.skipped
        groups = [
            group
            for name, each in usable.items()
            for group in launch_plan.plan_nodeset(
                site.config,
                site.config.nodeset[name],
                [node for node in nodesets[name] if node not in settled],
                jobs,
                each.menu.policy_size,
            )
        ]

        def launch(group: launch_plan.Group) -> Outcome:
            known = usable[group.nodeset.nodeset_name]
            try:
                return Launch(site, known, group, self._deadlines(group.nodeset), self.caller).run()
            except Exception as error:
                return Outcome(failures=dict.fromkeys(group.nodes, failure_of(error)))

        def launch_all(linked: list[launch_plan.Group]) -> Outcome:
            return _side_by_side(partial(launch, group) for group in linked)

        total = Outcome()
        with ThreadPoolExecutor(_THREADS) as pool:
            sets = launch_plan.linked(groups, lambda group: launch_plan.job_ties(group.jobs))
            running = {pool.submit(launch_all, each) for each in sets}
            total.absorb(self._settle(early, jobs))
            while running:
                # Whatever has finished is settled together, so that Slurm is called once for it.
                done, running = wait(running, return_when=FIRST_COMPLETED)
                total.absorb(self._settle(_sum(each.result() for each in done), jobs))
        return total

    def _settle(self, outcome: Outcome, planned: Sequence[Job]) -> Outcome:
        site = self.site
        if site.dry_run:
            return outcome
        for why, nodes in map_reduce(outcome.unsure, outcome.unsure.__getitem__).items():
            message = f"cannot tell whether its VM exists, so sync will settle it: {why}"
            site.record("unsure", nodes, message, planned, level=logging.ERROR)
        served = [
            e for e in jobs_on(outcome.made, planned) if outcome.failures.keys().isdisjoint(e.nodes)
        ]
        with suppress(SlurmError):  # Sync would clear these too.
            site.slurm.set_admin_comment(served, "")
        live = live_jobs(site, _HOLDING_NODES) if outcome.failures else None
        self._delay(outcome, live or [])
        if outcome.failures:
            Release(site, outcome, live, planned).run()
        # Other groups may go on for minutes, and must not keep sync off these nodes.
        done = [*outcome.made, *outcome.failures, *outcome.queued, *outcome.kept, *outcome.unsure]
        site.state.locks.finish(hostlist.compress(done))
        return outcome

    def _delay(self, outcome: Outcome, live: Sequence[Job]) -> None:
        """Put off the failures of jobs that a release would end, while there is time."""
        site, failures = self.site, outcome.failures
        retry = [
            n
            for n in after_failure.worth_retrying(failures, live)
            if self._time_left(n) > self.pause
        ]
        delayed = {node: failures.pop(node) for node in retry}
        for job in jobs_on(delayed, live):
            node = next(each for each in job.nodes if each in delayed)
            outcome.delayed |= dict.fromkeys(outcome.skipped.intersection(job.nodes), delayed[node])
            if not self.number:
                until = clock_time(clock.now() + self._time_left(node))
                why, then = delayed[node], f"{slurm_texts.TRYING_UNTIL} {until}"
                text = slurm_texts.failure_notice(None, why.cause, why.message, then)
                with site.best_effort("tell the job"):
                    site.slurm.set_admin_comment([job], text)
                    site.slurm.notify(job, text)
        outcome.delayed |= delayed

    def retry(self, outcome: Outcome) -> None:
        """Have another go at the delayed nodes, and bring the outcome up to date."""
        site, delayed = self.site, outcome.delayed
        outcome.delayed = {}
        site.cloud.catalog.forget()
        live = live_jobs(site, _HOLDING_NODES)
        jobs = jobs_on(delayed, [*self.listed, *(live or ())])
        wanted = delayed.keys() if live is None else {n for job in live for n in job.nodes}
        again = self.run([node for node in delayed if node in wanted])
        # A job may have been cancelled, or be lost and leave an earlier round's VMs behind.
        rest = Outcome(failures={n: why for n, why in delayed.items() if n not in wanted})
        rest.made = {n: outcome.made.pop(n) for job in jobs for n in job.nodes if n in outcome.made}
        if rest.failures or (again.failures and rest.made):
            rest.failures |= again.failures
            Release(site, rest, live_jobs(site, _HOLDING_NODES), jobs).run()
        outcome.absorb(again)
        outcome.absorb(rest)

    @property
    def pause(self) -> float:
        """Return the longest wait before the next round."""
        return min(30.0, 2.0 ** min(self.number + 1, 5))

    def _deadlines(self, nodeset: Nodeset) -> Deadlines:
        return Deadlines.of(nodeset, self.site.resume_timeout(nodeset), self.started)

    def _time_left(self, node: str) -> float:
        nodeset = self.site.config.nodeset[self.site.nodeset_name(node)]
        return self._deadlines(nodeset).left_to_launch()


def _side_by_side(tasks: Iterable[Callable[[], Outcome]]) -> Outcome:
    tasks = list(tasks)
    with ThreadPoolExecutor(_THREADS) as pool:
        return _sum((pool.map if len(tasks) > 1 else map)(lambda task: task(), tasks))


def _sum(outcomes: Iterable[Outcome]) -> Outcome:
    total = Outcome()
    for outcome in outcomes:
        total.absorb(outcome)
    return total
