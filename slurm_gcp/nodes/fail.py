"""Giving nodes whose launch failed back to Slurm, and getting their jobs going again."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from more_itertools import map_reduce
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.names import node_names, node_number
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Instance, Json
from slurm_gcp.model.cluster import Cooldown, Job, JobsByNode
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.history import Deferral
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.nodes import cooldowns, pauses, requeue
from slurm_gcp.nodes.take_down import TakenDown, take_down
from slurm_gcp.policy import after_failure
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.policy.take_down import Target, VmState
from slurm_gcp.provision.delete import delete
from slurm_gcp.site import Site

log = logging.getLogger(__name__)


def fail_nodes(
    site: Site,
    outcome: Outcome,
    jobs: Sequence[Job],
    before_start: Callable[[Sequence[Job]], object] = lambda _: None,
) -> Outcome:
    """Take down `outcome.failures`, along with the new VMs that no job can use now.

    `jobs` are all that hold nodes, as far as is known. `before_start` is called with those that are
    back in the queue. Return the outcome with the VMs that were given up counted as failures.
    """
    failures = outcome.failures
    impact = after_failure.impact(failures, jobs)
    siblings = after_failure.siblings_to_take_down(site.config, impact.sibling_nodes, outcome)
    _record(site, failures, jobs)
    failed_jobs = [job for job in jobs if job.id in impact.failed_jobs]
    plan = _Plan(site, failures, failed_jobs, going={*failures, *siblings})
    targets = {
        node: Target(
            VmState.NOT_MADE
            if outcome.is_open(node) or node in outcome.queued
            else VmState.UNWANTED,
            slurm_texts.failure_reason(why.cause, why.message),
        )
        for node, why in (siblings | failures).items()
    }
    taken = TakenDown()
    with site.best_effort("give the nodes back to Slurm"):
        taken = take_down(site, targets, plan.notice, agreed=impact.failed_jobs)
    with site.best_effort("finish requeueing the jobs"):
        plan.restart(taken.jobs, before_start)
    given_up = {node: why for node, why in siblings.items() if node not in taken.spared}
    _roll_back(site, [vm for name, vm in outcome.made.items() if name in given_up], jobs)
    asked_for = outcome.skipped | outcome.made.keys()
    return replace(
        outcome,
        made={name: vm for name, vm in outcome.made.items() if name not in given_up},
        queued=outcome.queued - given_up.keys(),
        failures=failures | {node: why for node, why in given_up.items() if node in asked_for},
    )


def _record(site: Site, failures: Mapping[str, Failure], jobs: Sequence[Job]) -> None:
    jobs_by_node = JobsByNode(jobs)
    for why, nodes in map_reduce(failures, failures.__getitem__).items():
        detail: Json = {"cause": why.cause, "never_fits": why.never_fits}
        theirs = jobs_by_node.on(nodes)
        site.record("released", nodes, why.message, theirs, level=logging.ERROR, **detail)


def _roll_back(site: Site, unused: Sequence[Instance], jobs: Sequence[Job]) -> None:
    site.record("rolled_back", [vm.name for vm in unused], "its job cannot have every VM", jobs)
    for node, why in delete(site, unused, Purpose.ROLLBACK).failures.items():
        log.error("Could not delete the VM of %s, which sync will try again: %s", node, why)


class _Plan:
    """The cooldowns, which are put in place at once, and from them each job's next start."""

    def __init__(
        self, site: Site, failures: Mapping[str, Failure], jobs: Sequence[Job], going: set[str]
    ) -> None:
        self._site, self._failures, self._going, self._now = site, failures, going, clock.now()
        nodesets = site.config.nodeset
        self._by_nodeset = [
            (nodesets[name], {node: failures[node] for node in nodes})
            for name, nodes in map_reduce(failures, site.nodeset_name).items()
            if name in nodesets
        ]
        # The parts of a heterogeneous job start together, so they share one failed node.
        self._failed_node = {
            job.whole_id: node for job in jobs for node in reversed(job.nodes) if node in failures
        }
        self._partition_sizes = self._read_partition_sizes(jobs)
        self._held_off = False
        with site.best_effort("keep Slurm off the nodeset"):
            self._cool_down(detour=any(map(self._has_elsewhere, jobs)))
            self._held_off = True
        longest = max((after_failure.cooldown_seconds(n) for n, _ in self._by_nodeset), default=0)
        ids = [job.id for job in jobs]
        self._recent = site.state.events.count_by_job("released", ids, self._now - longest)

    def notice(self, job: Job) -> str:
        why, nodeset = self._failure_of(job)
        return after_failure.notice(job, why, nodeset, self._start(job), self._now)

    def restart(self, jobs: Sequence[Job], before_start: Callable[[Sequence[Job]], object]) -> None:
        site, starts = self._site, {job.id: self._start(job) for job in jobs}
        deferred = {
            job.id: Deferral(job.id, nodeset.nodeset_name, start)
            for job in jobs
            if (start := starts[job.id] or 0) > self._now and job.requeueable
            if (nodeset := self._failure_of(job)[1])
        }
        site.state.deferrals.add(deferred.values())
        could_move = {
            job.id
            for job in jobs
            if job.id in deferred and not self._is_looping(job)
            if after_failure.needs_cooldown(self._failure_of(job)[0])
        }
        back = requeue.restart(site, jobs, starts, before_start)
        # Slurm shows a job's other partitions only once it is back in the queue.
        if movers := [job for job in back if "," in job.partition and job.id in could_move]:
            self._cool_down(detour=True)
            requeue.start_now(site, movers)
        # A reopening wakes only the jobs that are in the queue by then.
        if late := [job for job in back if self._has_reopened(job)]:
            requeue.start_now(site, late)

    def _has_reopened(self, job: Job) -> bool:
        site, (why, nodeset) = self._site, self._failure_of(job)
        if nodeset is None or why.cause not in after_failure.ENDED_BY_REOPEN:
            return False
        return nodeset.nodeset_name not in pauses.by_stops(site.config, site.state.stops.all())

    def _failure_of(self, job: Job) -> tuple[Failure, Nodeset | None]:
        own = (node for node in job.nodes if node in self._failures)
        node = self._failed_node.get(job.whole_id) or next(own, None) or next(iter(self._failures))
        return self._failures[node], self._site.config.nodeset.get(self._site.nodeset_name(node))

    def _start(self, job: Job) -> float | None:
        why, nodeset = self._failure_of(job)
        if nodeset is None:
            return None
        # Without the older VMs that tied it to one zone, it is free to go to any.
        is_untied = why.pinned and self._going.issuperset(job.nodes)
        elsewhere, looping = is_untied or self._has_elsewhere(job), self._is_looping(job)
        return after_failure.next_start(
            why, nodeset, elsewhere=elsewhere, looping=looping, now=self._now
        )

    def _is_looping(self, job: Job) -> bool:
        failures = self._recent.get(job.id, job.restarts)
        return not self._held_off or after_failure.is_looping(failures)

    def _has_elsewhere(self, job: Job) -> bool:
        why, nodeset = self._failure_of(job)
        if nodeset is None or not (job.requeueable and after_failure.may_detour(why)):
            return False
        return after_failure.has_elsewhere(job, nodeset.size, self._partition_sizes)

    def _read_partition_sizes(self, jobs: Sequence[Job]) -> dict[str, int]:
        with suppress(SlurmError):
            if jobs and any(map(after_failure.may_detour, self._failures.values())):
                partitions = self._site.slurm.partitions().items()
                return {name: int(keys.get("TotalNodes") or 0) for name, keys in partitions}
        return {}

    def _cool_down(self, *, detour: bool) -> None:
        site = self._site
        cooling = [
            (nodeset, failures)
            for nodeset, failures in self._by_nodeset
            if any(map(after_failure.may_detour, failures.values()))
        ]
        if not cooling:
            return
        names = [name for nodeset, _ in cooling for name in node_names(site.config, nodeset)]
        free = (node for node in site.slurm.nodes(names).values() if node.off or node.going_down)
        usable = (node.name for node in free if not node.marked_by_administrator)
        off = map_reduce(sorted(usable, key=node_number), site.nodeset_name)

        def wanted(active: Sequence[Cooldown]) -> list[Cooldown]:
            closed = {node for old in active if old.kind != "detour" for node in old.nodes}
            return [
                cooldown
                for nodeset, failures in cooling
                for cooldown in after_failure.cooldowns(
                    nodeset,
                    failures,
                    [node for node in off.get(nodeset.nodeset_name, ()) if node not in closed],
                    detour=detour,
                    now=self._now,
                )
            ]

        cooldowns.create(site, wanted)
