"""A group tries its offerings until each node has a VM, or nothing is left to try."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.config.names import node_number
from slurm_gcp.limits import prices
from slurm_gcp.limits.admission import admit, give_back
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import AlreadyExists, OutOfTime
from slurm_gcp.model.launch import Failure, Outcome, Scope, failure_of
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import failover, failure_message, flexibility
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.policy.failover import FailedTry, Progress, Step, Try, TryKey
from slurm_gcp.policy.launch_plan import Group, JobNodes, batches, nodes_of
from slurm_gcp.provision import vms
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.provision.delete import delete
from slurm_gcp.resume import leftovers, shortages
from slurm_gcp.resume.create import Creator, Payers
from slurm_gcp.resume.placement_policies import PlacementPolicies
from slurm_gcp.resume.prepare import Prepared
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist

_LONGEST_POLL = 3


class _Failover(Struct):
    """One batch of jobs, on its way through the offerings."""

    batch: Sequence[JobNodes]
    # The fewest VMs that are of any use to it.
    size: int
    tried_last_round: frozenset[TryKey]
    # If it is set, no other offering is tried.
    only: Offering | None = None
    tried: set[TryKey] = set()
    served_by: Offering | None = None
    # By node, the first refusal by a limit.
    refusals: dict[str, Failure] = {}
    full_reservations: list[FailedTry] = []
    out_of_time: bool = False


class Launch:
    """It alone holds what the group has so far. What to try next is decided in policy/failover."""

    def __init__(
        self,
        site: Site,
        prepared: Prepared,
        group: Group,
        deadlines: Deadlines,
        caller: leftovers.Caller,
    ) -> None:
        self._site, self._prepared, self._group = site, prepared, group
        self._deadlines, self._caller = deadlines, caller
        self._policies = PlacementPolicies(site, group)
        self._creator = Creator(site, prepared, group, deadlines, self._policies)
        self._outcome = Outcome()
        self._failed: list[FailedTry] = []
        # VMs that had these names before, and so are no sign that a request worked.
        self._old_ids: set[str] = set()
        # Those of them that are still being deleted, and the nodes whose name is taken for good.
        self._dying: list[Instance] = []
        self._blocked: set[str] = set()

    def run(self) -> Outcome:
        outcome, jobs = self._outcome, list(self._group.jobs_nodes)
        try:
            self._clear(self._existing(self._group.nodes))
            first = self._prepared.offerings.first
            if first.compact and not self._site.dry_run and self._open(jobs):
                self._policies.prepare(first)
            while jobs:
                self._serve(jobs)
                jobs = self._wait_for_names(jobs)
        except Exception as error:
            outcome.failures.update(dict.fromkeys(nodes_of(self._open(jobs)), failure_of(error)))
        failures = {node: why for node, why in outcome.failures.items() if outcome.is_open(node)}
        skipped = set(outcome.open_among(self._group.nodes)) - failures.keys()
        return replace(outcome, failures=failures, skipped=skipped)

    def _serve(self, jobs: Sequence[JobNodes]) -> None:
        """Serve the jobs whose nodes' names are free, in Slurm's order."""
        free = [job for job in self._ready(jobs) if not self._companions(job)]
        if len(free) > 1 and any(job.constrained for job in free):
            # Capacity is usually there, and then one call serves every job.
            self._fail_over(self._begin(free), one_call=True)
        waiting = deque(filter(self._ready, batches(jobs)))
        while waiting:
            state = self._begin(waiting.popleft())
            pinned = any(map(self._companions, state.batch))
            self._fail_over(state)
            self._conclude(state, self._ready(state.batch))
            if state.served_by and not pinned:
                self._follow(waiting, state.served_by, len(state.batch[0].nodes))

    def _follow(self, waiting: deque[list[JobNodes]], offering: Offering, leader_size: int) -> None:
        """Serve the next jobs where the last found VMs: two in a call, then four, and so on.

        A call for each would outlast ResumeTimeout.
        """

        def may_follow(job: JobNodes) -> bool:
            # What was too little for the leader may do for a smaller job, and be cheaper.
            no_better = not offering.entry or len(job.nodes) >= leader_size
            return job.all_or_nothing and no_better and not self._companions(job)

        width = 2
        while len(jobs := [*takewhile(may_follow, (b[0] for b in islice(waiting, width)))]) > 1:
            self._fail_over(self._begin(jobs, only=offering))
            if self._ready(jobs):
                width = len(jobs) // 2
            else:
                width = len(jobs) * 2
                for _ in jobs:
                    waiting.popleft()

    def _begin(self, batch: Sequence[JobNodes], only: Offering | None = None) -> _Failover:
        size = len(nodes_of(self._open(batch))) if any(job.all_or_nothing for job in batch) else 1
        tried = shortages.tried_last_round(self._site, self._group.nodeset, size)
        return _Failover(batch, size, tried, only)

    def _fail_over(self, state: _Failover, *, one_call: bool = False) -> None:
        deadlines = self._deadlines
        while ready := self._ready(state.batch):
            turns = threading.Semaphore() if self._creator.inserts_singly else self._prepared.turns
            in_time = deadlines.left_to_launch() if self._failed else deadlines.may_start()
            has_turn = in_time and turns.acquire(timeout=deadlines.left_to_launch())
            try:
                attempt = self._next_try(state, ready)
                if attempt is None or not has_turn:
                    state.out_of_time = bool(attempt and (attempt.promising or not self._failed))
                    return
                state.tried.add(attempt.key)
                payers = self._admit(state, ready, attempt.offering)
                if payers:
                    self._try(state, attempt, payers)
                    if one_call:
                        return
            finally:
                if has_turn:
                    turns.release()

    def _next_try(self, state: _Failover, wanted: Sequence[JobNodes]) -> Try | None:
        if any(failed.fatal for failed in self._failed):
            return None
        alone = state.batch[0] if len(state.batch) == 1 else None
        tried = [*state.tried, *state.tried_last_round, *self._keys(self._relevant(state))]
        progress = Progress(
            count=len(nodes_of(wanted)),
            all_or_nothing=any(job.all_or_nothing for job in wanted),
            may_span_zones=bool(alone and not alone.single_zone),
            companions=self._companions(alone) if alone else (),
            policy_has_a_zone=bool(self._policies.zones),
            has_policy=bool(self._group.placements),
            failed=[*self._prepared.shortages_met, *self._failed],
            tried=state.tried,
            untried_entries={0, *self._group.entries} - {entry for entry, _, _ in tried},
            tries_left=self._deadlines.tries_left(),
        )
        attempt = failover.next_try(self._steps(state, wanted), progress)
        # Limits and budgets charge by machine type, so the type must be known before the call.
        is_charged = self._site.config.has_limits or self._site.config.budgets
        may_mix = not (is_charged or any(job.constrained for job in wanted))
        if attempt and may_mix and self._group.nodeset.fallback_order == "listed":
            return attempt._replace(
                offering=flexibility.widened(attempt.offering, self._offerings())
            )
        return attempt

    def _offerings(self) -> Iterator[Offering]:
        only = self._group.trial_entry
        offerings = self._prepared.offerings.in_order(self._group.entries)
        return (offering for offering in offerings if only in (None, offering.entry))

    def _steps(self, state: _Failover, wanted: Sequence[JobNodes]) -> Iterator[Step]:
        if state.only:
            yield Step(state.only)
            return
        first = self._prepared.offerings.first
        static = self._group.nodeset.node_count_static
        if first.in_groups and all(node_number(node) < static for node in nodes_of(wanted)):
            # A group chooses its own zones, so it is asked once.
            yield Step(first)
            state.tried.update(failover.key_of(replace(first, zones=(z,))) for z in first.zones)
        if not self._group.trial_entry:
            zones = (zone for zone in first.zones if zone in self._policies.zones)
            yield from (Step(replace(first, zones=(zone,))) for zone in zones)
        # Calls that go side by side must be told the zone, or each would choose its own.
        one_call = self._creator.needs_one_call(first, nodes_of(wanted))
        yield from failover.steps(
            self._offerings(),
            state.size,
            self._prepared.known_shortages,
            self._prepared.silent_zones,
            state.tried_last_round,
            regional=(one_call or not wanted[0].single_zone) and not self._creator.inserts_singly,
        )

    def _admit(self, state: _Failover, jobs: Sequence[JobNodes], offering: Offering) -> Payers:
        admission = admit(self._site, self._group.nodeset.nodeset_name, jobs, offering)
        state.refusals = admission.refusals | state.refusals
        if error := admission.full_reservation:
            size = len(jobs[0].nodes) if len(jobs) == 1 and jobs[0].all_or_nothing else 1
            state.full_reservations.append(FailedTry(offering, size, error, offering.zones))
        return admission.payers

    def _try(self, state: _Failover, attempt: Try, payers: Payers) -> None:
        site, outcome, offering = self._site, self._outcome, attempt.offering
        if site.dry_run:
            self._rehearse(attempt, list(payers))
            return
        result = self._creator.create(attempt, payers, self._old_ids)
        outcome.made.update({vm.name: vm for vm in result.made})
        outcome.queued.update(result.queued)
        by_type = list(offering.sort_out(result.made))
        for used, made in by_type:
            prices.record(site, used, made)
        self._policies.joined_by(result.made if offering.compact else ())
        missing, error = outcome.open_among(payers), result.error
        if result.unsure:
            outcome.unsure.update(dict.fromkeys(missing, str(error)))
        elif error is None:
            state.served_by = offering.of_type(result.made[-1].machine_type if result.made else "")
            for used, made in by_type:
                shortages.forget_disproved(site, used, made)
        elif isinstance(error, AlreadyExists) and self._clear_namesakes(missing, offering.zones):
            state.tried.discard(attempt.key)
        else:
            if not result.may_follow:
                give_back(site, {*missing} - {vm.name for vm in result.stopped})
            self._roll_back(result.stopped, "it was preempted as it started")
            if attempt.all_or_nothing and len(state.batch) == 1:
                self._roll_back(result.made, "the job's other VMs failed")
            # Part of a job is queued here, and the rest must not queue elsewhere.
            partly_queued = bool(result.queued) and state.batch[0].constrained
            failed = failover.failed_try(
                offering,
                len(payers) if attempt.all_or_nothing else 1,
                error,
                zones_at_fault=shortages.zones_at_fault(site, offering, error),
                region_zones=site.region_zones(self._group.nodeset.region),
                after_shortage=any(
                    f.is_shortage for f in (*self._prepared.shortages_met, *self._failed)
                ),
                vms_may_follow=result.may_follow or partly_queued,
            )
            self._failed.append(failed)
            if failed.is_shortage:
                self._prepared.shortages_met.append(failed)
                shortages.remember(site, self._group.nodeset, failed)

    def _rehearse(self, attempt: Try, nodes: Sequence[str]) -> None:
        group, offerings = self._group, self._prepared.offerings
        self._outcome.queued.update(nodes)
        self._outcome.groups.append(
            {
                "nodeset": group.nodeset.nodeset_name,
                "nodes": hostlist.fold(nodes),
                "jobs": [job.handle for job in group.jobs],
                "all_or_nothing": attempt.all_or_nothing,
                "offerings": [str(offering) for offering in offerings.in_order(group.entries)],
                "refused_fallbacks": list(offerings.refused.values()),
                "requests": self._creator.api_calls(attempt, nodes),
            }
        )

    def _conclude(
        self, state: _Failover, unserved: Sequence[JobNodes], waited_for: str = ""
    ) -> None:
        """Record why these jobs have no VMs, and how far their failover came."""
        site, group, missing = self._site, self._group, nodes_of(unserved)
        failed = self._relevant(state)
        no_turn = [attempt for attempt in failed if isinstance(attempt.error, OutOfTime)]
        failed = [attempt for attempt in failed if attempt not in no_turn]
        unfinished = bool(missing and (state.out_of_time or no_turn))
        if unfinished or (state.tried_last_round and (missing or not self._open(state.batch))):
            tried = state.tried_last_round.union(self._keys(failed)) if unfinished else ()
            shortages.leave_for_next_round(site, group.nodeset, state.size, tried)
        if not missing:
            return
        first, alone = state.batch[0], len(state.batch) == 1
        if unfinished:
            failure = failure_message.out_of_time(failed, len(missing), waited_for)
        else:
            size = len(first.nodes) + len(first.nodes_already_up) if first.job and alone else 1
            pinned = alone and bool(self._companions(first))
            is_its_own = pinned or len(group.entries) < len(group.nodeset.fallback)
            scope: Scope = "job" if is_its_own else "nodeset"
            failure = failure_message.summed_up(failed, len(missing), size, scope)
            failure = replace(failure, pinned=pinned)
        cut_short = unfinished or any(attempt.fatal for attempt in failed)
        self._outcome.failures.update(
            failure_message.by_node(
                missing,
                failure,
                {} if cut_short else state.refusals,
                self._prepared.offerings.refused.values(),
                any_call_failed=bool(failed),
            )
        )

    def _relevant(self, state: _Failover) -> list[FailedTry]:
        """Return the failed tries, ours and other groups', that say something about this batch."""
        entries = {0, *self._group.entries}
        others = [failed for failed in self._prepared.shortages_met if failed not in self._failed]
        return [
            failed
            for failed in (*state.full_reservations, *others, *self._failed)
            if failed.offering.entry in entries
            if failed.size <= state.size or not failed.is_shortage
        ]

    @staticmethod
    def _keys(failed: Iterable[FailedTry]) -> list[TryKey]:
        return [failover.key_of(attempt.offering) for attempt in failed]

    def _wait_for_names(self, jobs: Sequence[JobNodes]) -> list[JobNodes]:
        """Wait until one of the old VMs is gone, and return the jobs that wait for any of them."""
        names, failures = {vm.name for vm in self._dying}, self._outcome.failures
        waiting = []
        for job in jobs:
            if not names.isdisjoint(job.nodes) and (unserved := self._open([job])):
                state = self._begin([job])
                if self._next_try(state, unserved) is None:
                    self._conclude(state, unserved)
                elif not (job.constrained and failures.keys() & job.nodes):
                    waiting.append(job)
        pause = 0.1
        while waiting and self._deadlines.may_start():
            before, self._dying = self._dying, vms.still_there(self._site, self._dying)
            if len(self._dying) < len(before):
                return waiting
            clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL)
        for job in waiting:
            state = replace(self._begin([job]), out_of_time=True)
            self._conclude(state, self._open([job]), "An earlier VM is still being deleted.")
        return []

    def _open(self, jobs: Iterable[JobNodes]) -> list[JobNodes]:
        """Return the jobs' nodes that still need a VM, less the jobs that cannot start."""
        return _without(jobs, self._blocked, self._outcome)

    def _ready(self, jobs: Iterable[JobNodes]) -> list[JobNodes]:
        """As `_open`, but less the nodes that must wait for their name."""
        return _without(jobs, self._blocked | {vm.name for vm in self._dying}, self._outcome)

    def _companions(self, job: JobNodes) -> list[Instance]:
        """Return the VMs that the rest of a job's must stay beside."""
        if not job.single_zone:
            return []
        made, kept = self._outcome.made, self._outcome.kept
        older = self._existing(job.nodes_already_up)
        have = job.nodes if made or kept else ()
        return [vm for node in have if (vm := made.get(node) or kept.get(node))] + [
            vm for vm in older if not vm.stopped and vms.is_ours(self._site, vm)
        ]

    def _existing(self, nodes: Sequence[str]) -> list[Instance]:
        existing = self._prepared.existing
        return [vm for node in filter(existing.__contains__, nodes) for vm in existing[node]]

    def _clear(self, instances: Sequence[Instance]) -> None:
        cleared = leftovers.clear(self._site, instances, self._caller)
        self._old_ids.update(vm.id for vm in instances)
        self._blocked.update(cleared.failures)
        self._outcome.failures.update(cleared.failures)
        self._outcome.kept.update(cleared.kept)
        self._outcome.replaced.extend(cleared.replaced)
        self._dying += () if self._site.dry_run else cleared.replaced

    def _clear_namesakes(self, nodes: Sequence[str], zones: Sequence[str]) -> bool:
        """Deal with VMs of these names that were not seen before. Return whether there were any."""
        found, names = self._site.cloud.instances.in_zones(zones, None).instances, set(nodes)
        new = [vm for vm in found if vm.name in names and vm.id not in self._old_ids]
        self._clear(new)
        return bool(new)

    def _roll_back(self, instances: Sequence[Instance], why: str) -> None:
        """Start deleting new VMs, so that their nodes can be tried elsewhere."""
        names = [vm.name for vm in instances]
        self._site.record("rolled_back", names, why, self._group.jobs_by_node.on(names))
        going = delete(self._site, instances, Purpose.ROLLBACK).deleted
        self._old_ids.update(vm.id for vm in (*instances, *going))
        self._dying += going
        self._policies.left_by(going)
        for vm in going:
            self._outcome.made.pop(vm.name, None)


def _without(jobs: Iterable[JobNodes], taken: set[str], outcome: Outcome) -> list[JobNodes]:
    found = []
    for job in jobs:
        nodes = tuple(outcome.open_among(filterfalse(taken.__contains__, job.nodes)))
        if nodes and not (job.all_or_nothing and not taken.isdisjoint(job.nodes)):
            found.append(replace(job, nodes=nodes))
    return found
