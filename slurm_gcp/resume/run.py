"""One resume, from the hostlist to the last node's fate."""

import logging
import random
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from more_itertools import map_reduce
from msgspec import Struct
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.fan_out import as_finished, side_by_side
from slurm_gcp.limits import admission, waiting
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cluster import HOLDING_NODES, Cooldown, Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.launch import Failure, Outcome, merged
from slurm_gcp.model.text import clock_time
from slurm_gcp.nodes import boot_failures, comments, cooldowns
from slurm_gcp.nodes.fail import fail_nodes
from slurm_gcp.policy import after_failure, launch_plan, slices
from slurm_gcp.policy.launch_plan import Group
from slurm_gcp.provision.deadlines import Deadlines, InsertTimes
from slurm_gcp.resume.launch import Launch
from slurm_gcp.resume.leftovers import Caller
from slurm_gcp.resume.prepare import (
    Prepared,
    jobs_on,
    live_jobs,
    prepare,
    wait_for_earlier_resumes,
    waiting_jobs,
)
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

_THREADS = 128
_SLICES_REJOIN = 60
_HOLDING_NODES = ",".join(HOLDING_NODES)


def resume(
    site: Site, nodes: Sequence[str], jobs: Sequence[Job], *, by_slurm: bool, asked: float
) -> Outcome:
    """Create the VMs for nodes of ours, which the caller has claimed. `jobs` are the file's."""
    started = clock.monotonic() - max(0, clock.now() - asked)
    caller = Caller(by_slurm, wait_for_earlier_resumes(site, nodes))
    inserts = {name: InsertTimes(site.state.notes, name) for name in site.config.nodeset}
    current = _Round(site, jobs, caller, started, inserts)
    outcome = current.run(nodes)
    while outcome.delayed:
        clock.sleep(current.pause * random.uniform(0.7, 1))
        current = replace(current, number=current.number + 1)
        outcome = current.retry(outcome)
    return outcome


class _Round(Struct, frozen=True):
    """One go at some nodes. Rounds after the first are for jobs that cannot be requeued."""

    site: Site
    listed: Sequence[Job]
    caller: Caller
    started: float
    inserts: Mapping[str, InsertTimes]
    number: int = 0

    def run(self, nodes: Sequence[str]) -> Outcome:
        site = self.site
        # Nodes that have left the configuration are in no nodeset, and fail together.
        nodes_by_nodeset = map_reduce(
            nodes, lambda node: its.nodeset_name if (its := nodeset_of(site.config, node)) else ""
        )
        with ThreadPoolExecutor(len(nodes_by_nodeset) + 1) as pool:
            asking = pool.submit(waiting_jobs, site, nodes, self.listed)
            preparing = {
                name: pool.submit(prepare, site, some, asking.result)
                for name, some in nodes_by_nodeset.items()
            }
            jobs = asking.result()
            if not self.number:
                site.record("resume", nodes, "asked to power up", jobs)
                boot_failures.note_waits(site, jobs)

            def serve(names: list[str]) -> Outcome:
                prepared = {name: preparing[name].result() for name in names}
                return self._serve({name: nodes_by_nodeset[name] for name in names}, prepared, jobs)

            # A nodeset that is slow to answer holds up only those that share a job with it.
            tied = launch_plan.linked(
                [*nodes_by_nodeset],
                lambda name: launch_plan.job_ties(jobs_on(nodes_by_nodeset[name], jobs)),
            )
            return merged(side_by_side(serve, tied, _THREADS))

    def _serve(
        self,
        nodes_by_nodeset: Mapping[str, list[str]],
        prepared: Mapping[str, Prepared | Failure],
        jobs: Sequence[Job],
    ) -> Outcome:
        usable = {name: found for name, found in prepared.items() if isinstance(found, Prepared)}
        failures = {
            node: why
            for name, why in prepared.items()
            if isinstance(why, Failure)
            for node in nodes_by_nodeset[name]
        }
        queued = {node for found in usable.values() for node in found.queued}
        for name, found in usable.items():
            split = self._split_slices(name, nodes_by_nodeset[name], jobs)
            if whole := [node for node in nodes_by_nodeset[name] if node not in split]:
                failures |= self._over_the_limits(found, whole, jobs)
            failures |= split
        # No VM is made for a job that has already lost a node.
        siblings = after_failure.impact(failures, jobs).sibling_nodes
        skipped = {node for name in usable for node in nodes_by_nodeset[name] if node in siblings}
        settled = queued | skipped | failures.keys()
        groups = [
            group
            for name, found in usable.items()
            for group in launch_plan.plan_nodeset(
                self.site.config,
                self.site.config.nodeset[name],
                [node for node in nodes_by_nodeset[name] if node not in settled],
                jobs,
                found.offerings.policy_size,
                names_in_use=found.existing.keys(),
                slurm_user=self._slurm_user,
            )
        ]
        tied = launch_plan.linked(groups, lambda group: launch_plan.job_ties(group.jobs))
        early = Outcome(failures=failures, queued=queued, skipped=skipped)
        work: list[Callable[[], Outcome]] = [
            lambda: early,
            *(partial(self._launch, usable, some) for some in tied),
        ]
        # Whatever has finished is settled together, so that Slurm is called once for it.
        finished = as_finished(lambda task: task(), work, _THREADS)
        return merged([self._settle(merged(outcomes), jobs) for outcomes in finished])

    def _split_slices(
        self, nodeset: str, nodes: Sequence[str], jobs: Sequence[Job]
    ) -> dict[str, Failure]:
        site = self.site
        refused = slices.refusals(site.config.nodeset[nodeset], nodes, jobs)
        if refused and not site.dry_run:
            # Or the next job would get what is left of these slices, while the rest powers down.
            until = clock.now() + _SLICES_REJOIN
            closed = Cooldown("detour", nodeset, slices.whole(site.config, refused), until)
            with site.best_effort("keep jobs off the split slices"):
                cooldowns.create(site, lambda _: [closed])
        return refused

    def _over_the_limits(
        self, prepared: Prepared, nodes: Sequence[str], jobs: Sequence[Job]
    ) -> dict[str, Failure]:
        site = self.site
        if not (site.config.has_limits or site.config.budgets):
            return {}
        nodeset, taken = (
            site.config.nodeset[site.nodeset_name(nodes[0])],
            {*prepared.existing, *prepared.queued},
        )
        parts = launch_plan.jobs_nodes(site.config, nodeset, nodes, jobs)
        wanted = [part for part in parts if taken.isdisjoint(part.nodes)]
        return admission.refuse_at_once(site, nodeset, wanted, prepared.offerings.first)

    def _launch(self, prepared: Mapping[str, Prepared], groups: Sequence[Group]) -> Outcome:
        """Launch groups that serve the same jobs."""
        launches = [
            Launch(
                self.site,
                prepared[group.nodeset.nodeset_name],
                group,
                self._deadlines(group.nodeset),
                self.caller,
            )
            for group in groups
        ]
        return merged(side_by_side(Launch.run, launches, _THREADS))

    def _settle(self, outcome: Outcome, planned: Sequence[Job]) -> Outcome:
        site = self.site
        if site.dry_run:
            return outcome
        for why, nodes in map_reduce(outcome.unsure, outcome.unsure.__getitem__).items():
            message = f"cannot tell whether its VM exists, so sync will settle it: {why}"
            site.record("unsure", nodes, message, planned, level=logging.ERROR)
        failed = outcome.failures.keys()
        served = (job for job in jobs_on(outcome.made, planned) if failed.isdisjoint(job.nodes))
        with suppress(SlurmError):  # Sync would clear these too.
            comments.tell(site, {"": served})
        if outcome.failures:
            failures = after_failure.with_trials(outcome.failures, planned, self._slurm_user)
            outcome, live = replace(outcome, failures=failures), live_jobs(site, _HOLDING_NODES)
            outcome = self._fail(self._delay(outcome, live or ()), planned, live)
        # Other groups may go on for minutes, and must not keep sync off these nodes.
        done = [*outcome.made, *outcome.failures, *outcome.queued, *outcome.kept, *outcome.unsure]
        site.state.locks.finish(hostlist.compress(done))
        return outcome

    def _fail(
        self, outcome: Outcome, planned: Sequence[Job], live: Sequence[Job] | None
    ) -> Outcome:
        if not outcome.failures:
            return outcome
        # Jobs may have been placed on these nodes since, and squeue may not have answered.
        jobs = list({job.id: job for job in (*planned, *(live or ()))}.values())
        admission.drop_placeholders(self.site, [*outcome.failures, *outcome.skipped])
        with waiting.refusing(self.site, outcome.failures, jobs) as keep_waiting:
            return fail_nodes(self.site, outcome, jobs, keep_waiting)

    def _delay(self, outcome: Outcome, live: Sequence[Job]) -> Outcome:
        """Put off the failures of jobs that cannot be requeued, while there is time."""
        site, failures = self.site, outcome.failures
        retry = after_failure.worth_retrying(failures, live)
        delayed = {node: failures[node] for node in retry if self._time_left(node) > self.pause}
        skipped: dict[str, Failure] = {}
        for job in jobs_on(delayed, live):
            node = next(node for node in job.nodes if node in delayed)
            why = delayed[node]
            skipped |= dict.fromkeys(outcome.skipped.intersection(job.nodes), why)
            if not self.number:
                then = (
                    f"{slurm_texts.TRYING_UNTIL} {clock_time(clock.now() + self._time_left(node))}"
                )
                text = slurm_texts.failure_notice(None, why.cause, why.message, then)
                with site.best_effort("tell the job"):
                    comments.tell(site, {text: [job]})
                    comments.notify(site, job, text)
        rest = {node: why for node, why in failures.items() if node not in delayed}
        return replace(outcome, failures=rest, delayed=skipped | delayed)

    def retry(self, outcome: Outcome) -> Outcome:
        """Have another go at the delayed nodes, and return the outcome of all rounds so far."""
        site, delayed = self.site, outcome.delayed
        site.cloud.catalog.forget()
        live = live_jobs(site, _HOLDING_NODES)
        jobs = jobs_on(delayed, [*self.listed, *(live or ())])
        wanted = delayed.keys() if live is None else {node for job in live for node in job.nodes}
        again = self.run([node for node in delayed if node in wanted])
        # A job may have been cancelled, or have failed now and left an earlier round's VMs behind.
        made = {
            node: outcome.made[node] for job in jobs for node in job.nodes if node in outcome.made
        }
        failures = {node: why for node, why in delayed.items() if node not in wanted}
        rest = Outcome(made=made, failures=failures | (again.failures if made else {}))
        if rest.failures:
            rest = self._fail(rest, jobs, live_jobs(site, _HOLDING_NODES))
        others = {node: vm for node, vm in outcome.made.items() if node not in made}
        return merged([replace(outcome, made=others, delayed={}), again, rest])

    @property
    def pause(self) -> float:
        """Return the longest wait before the next round."""
        return min(30.0, 2.0 ** min(self.number + 1, 5))

    @property
    def _slurm_user(self) -> str:
        return self.site.slurm.conf.get("SlurmUser") or "root"

    def _deadlines(self, nodeset: Nodeset) -> Deadlines:
        timeout, inserts = self.site.resume_timeout(nodeset), self.inserts[nodeset.nodeset_name]
        return Deadlines.of(nodeset, timeout, self.started, inserts)

    def _time_left(self, node: str) -> float:
        nodeset = self.site.config.nodeset[self.site.nodeset_name(node)]
        return self._deadlines(nodeset).left_to_launch()
