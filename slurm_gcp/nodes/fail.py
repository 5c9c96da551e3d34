"""Giving nodes that have no VM back to Slurm, and getting their jobs going again."""

import logging
from collections.abc import Mapping, Sequence

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.config.names import node_names, node_number, nodeset_of
from slurm_gcp.config.schema import Nodeset
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Cooldown, Job, JobsByNode, Node
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.history import Deferral
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.nodes import cooldowns
from slurm_gcp.nodes.requeue import requeue_other_parts, restart
from slurm_gcp.policy import after_failure
from slurm_gcp.provision import vms
from slurm_gcp.site import Site

log = logging.getLogger(__name__)

# A job released this often within one cooldown is getting round the fences.
_MOST_HOPS = 6


class Release:
    """Releases `outcome.failures`, and moves into them the new VMs that no job can now use."""

    def __init__(
        self, site: Site, outcome: Outcome, live: Sequence[Job] | None, planned: Sequence[Job]
    ) -> None:
        self._site = site
        self._outcome = outcome
        self._knows_all_jobs, live = live is not None, live or ()
        # Jobs may have been placed on these nodes since, and squeue may not have answered.
        self._jobs = list(
            ({job.id: job for job in planned} | {job.id: job for job in live}).values()
        )
        self._jobs_by_node = JobsByNode(self._jobs)
        self._lost = after_failure.casualties(outcome.failures, self._jobs)
        self._doomed = [job for job in live if job.id in self._lost.jobs]
        self._failed = dict(outcome.failures)
        self._now = clock.now()
        # Jobs that were put off only for want of somewhere else to go.
        self._stranded: set[int] = set()

    def run(self) -> None:
        site, outcome = self._site, self._outcome
        spare = self._spare()
        states = self._states(spare)
        if not self._knows_all_jobs:
            # Some other job may be running there.
            spare = {n: why for n, why in spare.items() if not (n in states and states[n].working)}
        unused = [outcome.made.pop(node) for node in spare if node in outcome.made]
        outcome.queued -= spare.keys()
        asked_for = outcome.skipped.union(each.name for each in unused)
        outcome.failures |= {node: why for node, why in spare.items() if node in asked_for}
        for why, nodes in map_reduce(self._failed, self._failed.__getitem__).items():
            detail: Json = {"cause": why.cause, "never_fits": why.never_fits}
            jobs = self._jobs_by_node.on(nodes)
            site.record("released", nodes, why.message, jobs, level=logging.ERROR, **detail)
        starts = self._in_slurm(spare, states)
        if unused:
            names = [each.name for each in unused]
            site.record("rolled_back", names, "its job cannot have every VM", self._jobs)
            for error in vms.delete(site, unused).values():
                log.error("Could not delete a VM, which sync will try again: %s", error)
        with site.best_effort("see the jobs back into the queue"):
            self._send_on(restart(site, self._doomed, starts), states)

    def _spare(self) -> dict[str, Failure]:
        """Return the nodes that go down along with the failed ones."""

        def goes_too(node: str, why: Failure) -> bool:
            nodeset = self._nodeset(node)
            if nodeset is None:
                return False
            if node in self._outcome.skipped:
                return True
            if node in self._outcome.made or node in self._outcome.queued:
                return nodeset.launch_strategy == "all_or_nothing"
            # An older VM would tie the job to its zone again.
            dynamic = node_number(node) >= nodeset.node_count_static
            return why.pinned and dynamic and self._knows_all_jobs

        return {node: why for node, why in self._lost.spare.items() if goes_too(node, why)}

    def _in_slurm(
        self, spare: Mapping[str, Failure], states: Mapping[str, Node]
    ) -> dict[int, float]:
        """Fence the nodeset and tell the jobs, and only then take the nodes down."""
        site = self._site
        elsewhere = self._jobs_with_elsewhere()
        fenced = False
        with site.best_effort("keep Slurm off the nodeset"):
            self._fence(states, detour=bool(elsewhere))
            fenced = True
        starts = self._starts(elsewhere, fenced=fenced)
        self._tell(starts)
        going = {
            node: why
            for node, why in {**spare, **self._failed}.items()
            if node not in states or _may_take_down(states[node], spare=node in spare)
        }
        for reason, nodes in map_reduce(going, lambda node: _reason(going[node])).items():
            with site.best_effort("power the nodes down"):
                site.slurm.set_state(nodes, "POWER_DOWN_FORCE", reason)
        requeue_other_parts(site, self._doomed)
        return starts

    def _states(self, spare: Mapping[str, Failure]) -> dict[str, Node]:
        names = {*self._failed, *spare}
        for nodeset, failures in self._by_nodeset():
            if any(map(after_failure.calls_for_fence, failures.values())):
                names.update(node_names(self._site.config, nodeset))
        try:
            return self._site.slurm.nodes(names)
        except SlurmError as error:
            log.warning("Could not read the nodes: %s", error)
            return {}

    def _fence(self, states: Mapping[str, Node], *, detour: bool) -> None:
        usable = (node for node in states.values() if not node.marked_by_administrator)
        off = sorted((e.name for e in usable if e.off or e.going_down), key=node_number)
        off_by_nodeset = map_reduce(off, self._site.nodeset_name)

        def wanted(standing: Sequence[Cooldown]) -> list[Cooldown]:
            shut = {node for each in standing if each.kind != "detour" for node in each.nodes}
            return [
                fence
                for nodeset, failures in self._by_nodeset()
                for fence in after_failure.fences(
                    nodeset,
                    failures,
                    [n for n in off_by_nodeset.get(nodeset.nodeset_name, ()) if n not in shut],
                    detour=detour,
                    now=self._now,
                )
            ]

        if any(map(after_failure.calls_for_fence, self._failed.values())):
            cooldowns.create(self._site, wanted)

    def _send_on(self, requeued: Sequence[Job], states: Mapping[str, Node]) -> None:
        """Start the jobs that turn out to have other partitions, which Slurm hides until now."""
        jobs = [job for job in requeued if "," in job.partition and job.id in self._stranded]
        if jobs:
            self._fence(states, detour=True)
            self._site.slurm.set_start(jobs, None)

    def _jobs_with_elsewhere(self) -> set[int]:
        site = self._site
        movable = [job for job in self._doomed if job.requeueable]
        if not movable:
            return set()
        try:
            found = site.slurm.partitions().items()
        except SlurmError:
            return set()
        sizes = {name: int(each.get("TotalNodes") or 0) for name, each in found}
        return {
            job.id
            for job in movable
            if (nodeset := self._failed_nodeset(job))
            and after_failure.has_elsewhere(job, nodeset.size, sizes)
        }

    def _starts(self, elsewhere: set[int], *, fenced: bool) -> dict[int, float]:
        state, starts, deferrals = self._site.state, {}, []
        longest = max((after_failure.cooldown(each) for each, _ in self._by_nodeset()), default=0)
        hops = state.events.count_by_job(
            "released", [j.id for j in self._doomed], self._now - longest
        )
        for job in self._doomed:
            why, nodeset = self._lost.jobs[job.id], self._failed_nodeset(job)
            if nodeset is None or not job.requeueable:
                continue
            restless = not fenced or hops.get(job.id, job.restarts) > _MOST_HOPS
            start = after_failure.next_start(
                why, nodeset, elsewhere=job.id in elsewhere, restless=restless, now=self._now
            )
            if start is not None:
                starts[job.id] = start
                if start > self._now:
                    if not restless and after_failure.calls_for_fence(why):
                        self._stranded.add(job.id)
                    deferrals.append(Deferral(job.id, nodeset.nodeset_name, start, why.need))
        state.deferrals.add(deferrals)
        return starts

    def _tell(self, starts: Mapping[int, float]) -> None:
        site = self._site
        texts = map_reduce(self._doomed, lambda job: self._text(job, starts.get(job.id)))
        for text, jobs in texts.items():
            with site.best_effort("tell the jobs"):
                site.slurm.set_admin_comment(jobs, text)
                for job in jobs:
                    if not job.batch:
                        site.slurm.notify(job, text)

    def _text(self, job: Job, start: float | None) -> str:
        why, nodeset = self._lost.jobs[job.id], self._failed_nodeset(job)
        return after_failure.notice(job, why, nodeset, start, self._now)

    def _nodeset(self, node: str) -> Nodeset | None:
        nodeset = nodeset_of(self._site.config, node)
        return nodeset if isinstance(nodeset, Nodeset) else None

    def _failed_nodeset(self, job: Job) -> Nodeset | None:
        why = self._lost.jobs[job.id]
        own = (node for node in job.nodes if node in self._failed)
        node = next(own, None) or next(n for n, each in self._failed.items() if each is why)
        return self._nodeset(node)

    def _by_nodeset(self) -> list[tuple[Nodeset, dict[str, Failure]]]:
        nodesets = self._site.config.nodeset
        return [
            (nodesets[name], {node: self._failed[node] for node in nodes})
            for name, nodes in map_reduce(self._failed, self._site.nodeset_name).items()
            if name in nodesets
        ]


def _may_take_down(node: Node, *, spare: bool) -> bool:
    # With idle_on_node_suspend, a power-down would wipe an administrator's mark.
    return not node.marked_by_administrator and (spare or not node.working)


def _reason(why: Failure) -> str:
    return slurm_texts.failure_reason(why.cause, why.message)
