"""A group walks its offerings until each node has a VM or nothing is left to try."""

import time
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby

from more_itertools import map_reduce

from slurm_gcp.fleet import vms
from slurm_gcp.fleet.site import Site
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import (
    AlreadyExists,
    CloudError,
    Forbidden,
    Invalid,
    NotFound,
    QuotaExceeded,
    Stockout,
    Throttled,
)
from slurm_gcp.model.offering import Offering
from slurm_gcp.resume import leftovers, walk
from slurm_gcp.resume.admit import admit, give_back
from slurm_gcp.resume.attempt import Attempts, Deadlines
from slurm_gcp.resume.outcome import Failure, Outcome, Scope, explain
from slurm_gcp.resume.plan import Group, Share, nodes_of
from slurm_gcp.resume.survey import Survey
from slurm_gcp.resume.walk import Miss
from slurm_gcp.slurm import hostlist


@dataclass
class _Trail:
    """What one walk has met."""

    misses: list[Miss] = field(default_factory=list)
    refusals: dict[str, Failure] = field(default_factory=dict)
    pinned: bool = False
    out_of_time: bool = False


class Launch:
    def __init__(
        self,
        site: Site,
        survey: Survey,
        group: Group,
        deadlines: Deadlines,
        caller: leftovers.Caller,
    ) -> None:
        self._site = site
        self._menu = survey.menu
        self._group = group
        self._survey = survey
        self._deadlines = deadlines
        self._caller = caller
        self._attempts = Attempts(site, group, deadlines)
        self._outcome = Outcome()
        self._misses: list[Miss] = []
        self._fatal: Miss | None = None
        self._blocked: set[str] = set()

    def run(self) -> Outcome:
        group, first = self._group, self._menu.first
        self._clear([vm for node in group.nodes for vm in self._survey.existing.get(node, ())])
        if first.compact and self._wanted(group.shares) and not self._site.dry_run:
            self._attempts.prepare_policies(first)
        free = [share for share in group.shares if not self._companions(share)]
        if len(free) > 1 and any(_is_fussy(share) for share in free):
            # Capacity is usually there, and then one call serves every job.
            self._walk(free, first_step_only=True)
        # Otherwise each multi-node job walks by itself, in Slurm's order.
        loose = [share for share in group.shares if not _is_fussy(share)]
        for fussy, shares in groupby(group.shares, _is_fussy):
            for batch in [[share] for share in shares] if fussy else [loose]:
                self._walk(batch)
            loose = loose if fussy else []
        outcome = self._outcome
        outcome.failures = {n: why for n, why in outcome.failures.items() if outcome.is_open(n)}
        outcome.skipped = set(filter(outcome.is_open, group.nodes)) - outcome.failures.keys()
        return outcome

    def _walk(self, shares: Sequence[Share], *, first_step_only: bool = False) -> None:
        trail = _Trail(misses=[self._fatal] if self._fatal else [])
        for step in self._steps(shares):
            if self._fatal or not self._wanted(shares):
                break
            # A first try is worth making until Slurm gives up, but is not worth waiting for.
            now, (_, launch, resume) = time.monotonic(), self._deadlines
            in_time = now < (launch if trail.misses else resume)
            if not (in_time and self._survey.turns.acquire(timeout=max(0, launch - now))):
                trail.out_of_time = True
                break
            try:
                if self._try(shares, step, trail) and first_step_only:
                    break
            finally:
                self._survey.turns.release()
        if not first_step_only:
            self._conclude(shares, trail)

    def _steps(self, shares: Sequence[Share]) -> Iterator[Offering]:
        first, nodes = self._menu.first, nodes_of(self._wanted(shares))
        if not nodes:
            return iter(())
        # Calls that go side by side must be told the zone, or each would choose its own.
        regional = self._attempts.needs_one_call(first, nodes) or not shares[0].together
        shortages = self._site.state.shortages.current(time.time())
        offerings = self._menu.offerings(self._group.entries)
        size = len(nodes) if any(share.whole for share in shares) else 1
        beside_members = (
            replace(first, zones=(z,)) for z in first.zones if z in self._attempts.policy_zones
        )
        return chain(
            beside_members,
            walk.steps(offerings, size, shortages, self._survey.silent_zones, regional=regional),
        )

    def _try(self, shares: Sequence[Share], step: Offering, trail: _Trail) -> bool:
        """Ask for the missing VMs at one step. Return False if the step could be passed over."""
        wanted = self._wanted(shares)
        if len(shares) == 1 and (companions := self._companions(shares[0])):
            trail.pinned = True
            near = walk.beside(step, companions)
            if near is None:
                return False
            step = near
        if step.compact and len(step.zones) > 1 and self._attempts.policy_zones:
            return False  # Which policy to use depends on the zone.
        whole = any(share.whole for share in wanted) and not self._piecewise(shares, step)
        narrowed = walk.narrowed(step, len(nodes_of(wanted)) if whole else 1, self._known_misses())
        if isinstance(narrowed, Miss):
            trail.misses.append(narrowed)
            return False
        step, nodes = narrowed, self._admit(wanted, narrowed, trail)
        if not nodes:
            return False
        if self._site.dry_run:
            self._rehearse(step, nodes, whole)
            return True
        delivery = self._attempts.make(step, nodes, whole)
        outcome = self._outcome
        outcome.made |= {each.name: each for each in delivery.made}
        outcome.queued.update(delivery.queued)
        missing = list(filter(outcome.is_open, nodes))
        if delivery.unsure:
            outcome.unsure |= dict.fromkeys(missing, str(delivery.error))
        elif delivery.error is None:
            self._forget_shortages(step, delivery.made)
        elif isinstance(delivery.error, AlreadyExists) and self._clear_conflicts(step, missing):
            return self._try(shares, step, trail)
        else:
            if not delivery.may_follow:
                give_back(self._site, missing)
            if whole and len(shares) == 1 and delivery.made:
                self._roll_back(delivery.made)
            miss = Miss(step, len(nodes) if whole else 1, delivery.error)
            self._learn(miss, trail, final=delivery.may_follow)
        return True

    def _piecewise(self, shares: Sequence[Share], step: Offering) -> bool:
        """Whether a job that may span zones should now take what each zone has."""
        if len(shares) > 1 or shares[0].together or (step.compact and self._group.placements):
            return False
        return any(
            isinstance(miss.error, Stockout) and len(miss.offering.zones) > 1
            for miss in self._known_misses()
        )

    def _known_misses(self) -> list[Miss]:
        return [*self._survey.shortfalls, *self._misses]

    def _admit(self, shares: Sequence[Share], step: Offering, trail: _Trail) -> list[str]:
        admission = admit(self._site, self._group.nodeset.nodeset_name, shares, step)
        self._attempts.payers |= admission.payers
        for node, why in admission.refused.items():
            if isinstance(why, Failure):
                trail.refusals.setdefault(node, why)
        full = [why for why in admission.refused.values() if isinstance(why, Stockout)]
        if full:
            size = len(admission.refused) if len(shares) == 1 and shares[0].whole else 1
            trail.misses.append(Miss(step, size, full[0]))
        return admission.admitted

    def _learn(self, miss: Miss, trail: _Trail, *, final: bool) -> None:
        site, step, error = self._site, miss.offering, miss.error
        nodeset = self._group.nodeset
        if final or isinstance(error, Throttled):
            # Another offering would meet the same limit, or make the same VMs a second time.
            self._fatal = miss
        elif isinstance(error, Invalid):
            zones = self._zones_at_fault(step, error)
            if not zones and not step.entry and not self._known_misses():
                self._fatal = miss
            # After a shortage the fault may be this step's alone. An entry's is the whole entry's.
            zones = zones or (site.region_zones(nodeset.region) if step.entry else step.zones)
            miss = miss._replace(offering=replace(step, zones=zones))
        shared = isinstance(error, Stockout | QuotaExceeded)
        (self._survey.shortfalls if shared else self._misses).append(miss)
        trail.misses.append(miss)
        site.state.shortages.add(walk.shortages(miss, time.time() + nodeset.capacity_cooldown))

    def _zones_at_fault(self, step: Offering, error: Invalid) -> tuple[str, ...]:
        """Return the step's zones that lack its machine type, or something that the error names."""
        if isinstance(error, Forbidden) or step.reservation:
            return ()

        def lacks(zone: str) -> bool:
            try:
                self._site.cloud.catalog.machine_type(zone, step.machine_type)
            except CloudError as error:
                return isinstance(error, NotFound)
            return False

        return tuple(zone for zone in step.zones if zone == error.zone or lacks(zone))

    def _forget_shortages(self, step: Offering, made: Sequence[Instance]) -> None:
        state, stocks = self._site.state, {step.stock(each.zone) for each in made}
        known = state.shortages.current(time.time())
        state.shortages.forget(e for e in known if e.stock in stocks and e.size <= len(made))

    def _conclude(self, shares: Sequence[Share], trail: _Trail) -> None:
        missing = nodes_of(self._wanted(shares))
        if not missing:
            return
        withheld = len(self._group.entries) < len(self._group.nodeset.fallback)
        job = shares[0].job if len(shares) == 1 else None
        size = len(shares[0].nodes) + len(shares[0].peers) if job else 1
        if trail.misses:
            scope: Scope = "job" if trail.pinned or withheld else "nodeset"
            failure = explain(trail.misses, len(missing), size, scope)
        elif trail.out_of_time:
            failure = Failure("transient", "its turn under max_concurrent_inserts did not come.")
        else:
            failure = Failure("stockout", "no offering fits beside the job's other VMs.", "job")
        notes = [failure.message, *self._menu.refused.values()]
        if trail.out_of_time:
            notes.append("No time was left to try the rest before ResumeTimeout.")
        failure = replace(failure, message=" ".join(notes), pinned=trail.pinned)
        for refusal, nodes in map_reduce(missing, trail.refusals.get).items():
            why = failure if refusal is None or self._fatal else refusal
            if why is refusal and trail.misses and why.kind == "limit":
                why = replace(
                    why, passing=True, message=f"{why.message} Otherwise: {failure.message}"
                )
            self._outcome.failures |= dict.fromkeys(nodes, why)

    def _wanted(self, shares: Sequence[Share]) -> list[Share]:
        """Return the shares less their settled nodes, and less the jobs that cannot start."""
        outcome, blocked = self._outcome, self._blocked
        wanted = []
        for share in shares:
            nodes = tuple(n for n in share.nodes if outcome.is_open(n) and n not in blocked)
            if nodes and not (share.whole and not blocked.isdisjoint(share.nodes)):
                wanted.append(replace(share, nodes=nodes))
        return wanted

    def _companions(self, share: Share) -> list[Instance]:
        """Return the VMs that the rest of a job's must stay beside."""
        if not share.together:
            return []
        have = ChainMap(self._outcome.made, self._outcome.kept)
        older = [vm for node in share.peers for vm in self._survey.existing.get(node, ())]
        return [have[node] for node in share.nodes if node in have] + [
            vm for vm in older if not vm.stopped and vms.is_ours(self._site, vm)
        ]

    def _clear(self, instances: Sequence[Instance]) -> None:
        within = max(self._deadlines.resume - time.monotonic(), 30)
        cleared = leftovers.clear(self._site, instances, self._caller, within=within)
        self._attempts.old_ids.update(each.id for each in instances)
        self._blocked.update(cleared.failures)
        self._outcome.absorb(cleared)

    def _clear_conflicts(self, step: Offering, nodes: Sequence[str]) -> bool:
        """Deal with namesakes that the first look missed. Return whether there were any."""
        found = self._site.cloud.instances.in_zones(step.zones, None).instances
        names, known = set(nodes), self._attempts.old_ids
        new = [each for each in found if each.name in names and each.id not in known]
        self._clear(new)
        return bool(new)

    def _roll_back(self, made: Sequence[Instance]) -> None:
        """Free the names of a job's VMs in one zone, so that all of it can try the next."""
        names = [each.name for each in made]
        self._site.record("rolled_back", names, "the job's other VMs failed", self._group.jobs)
        errors = vms.delete(
            self._site, made, wait=max(self._deadlines.resume - time.monotonic(), 30)
        )
        gone = [each for each in made if each.id not in errors]
        self._attempts.old_ids.update(each.id for each in gone)
        self._attempts.policy_zones.difference_update(each.zone for each in gone)
        for each in gone:
            del self._outcome.made[each.name]
        give_back(self._site, [each.name for each in gone])

    def _rehearse(self, step: Offering, nodes: Sequence[str], whole: bool) -> None:
        self._outcome.queued.update(nodes)
        self._outcome.groups.append(
            {
                "nodeset": self._group.nodeset.nodeset_name,
                "nodes": hostlist.fold(nodes),
                "jobs": [job.handle for job in self._group.jobs],
                "all_or_nothing": whole,
                "offerings": [str(each) for each in self._menu.offerings(self._group.entries)],
                "refused_fallbacks": list(self._menu.refused.values()),
                "requests": self._attempts.requests(step, nodes, whole),
            }
        )


def _is_fussy(share: Share) -> bool:
    return share.whole or share.together
