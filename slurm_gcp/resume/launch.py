"""A group walks its offerings until each node has a VM or nothing is left to try."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, takewhile

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.limits.admission import admit, give_back
from slurm_gcp.model.errors import AlreadyExists, Stockout
from slurm_gcp.model.launch import Failure, Outcome
from slurm_gcp.model.offering import Offering
from slurm_gcp.policy import failover
from slurm_gcp.policy.failover import FailedTry
from slurm_gcp.policy.failure_message import Trail
from slurm_gcp.policy.launch_plan import Group, JobNodes, nodes_of
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.resume.dispatch import Dispatch
from slurm_gcp.resume.holdings import Holdings
from slurm_gcp.resume.leftovers import Caller
from slurm_gcp.resume.lessons import Lessons
from slurm_gcp.resume.prepare import Prepared
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist


class Launch:
    def __init__(
        self, site: Site, survey: Prepared, group: Group, deadlines: Deadlines, caller: Caller
    ) -> None:
        self._site = site
        self._survey = survey
        self._group = group
        self._deadlines = deadlines
        self._holdings = Holdings(site, survey, group, deadlines, caller)
        self._dispatch = Dispatch(site, survey, group, deadlines, self._holdings.old_ids)
        self._lessons = Lessons(site, group.nodeset, survey.shared_misses)

    def run(self) -> Outcome:
        shares, first, holdings = self._group.shares, self._survey.menu.first, self._holdings
        holdings.clear_leftovers()
        if first.compact and holdings.wanted(shares) and not self._site.dry_run:
            self._dispatch.prepare_policies(first)
        free = [share for share in shares if not holdings.companions(share)]
        if len(free) > 1 and any(share.fussy for share in free):
            # Capacity is usually there, and then one call serves every job.
            self._walk(free, self._steps(free), one_call=True)
        # Otherwise each fussy job is a party by itself, and the rest are one.
        parties = map_reduce(shares, lambda share: share.fussy and id(share)).values()
        self._in_order(deque(filter(holdings.wanted, parties)))
        return holdings.final()

    def _in_order(self, parties: deque[list[JobNodes]]) -> None:
        """Serve the parties in Slurm's order."""
        while parties:
            party = parties.popleft()
            trail = self._walk(party, self._steps(party))
            self._conclude(party, trail)
            if trail.served_by and not trail.pinned:
                self._follow(parties, trail.served_by, len(party[0].nodes))

    def _follow(self, parties: deque[list[JobNodes]], step: Offering, leader_size: int) -> None:
        """Serve the next jobs where the last found VMs: two in a call, then four, and so on.

        A call for each would outlast ResumeTimeout.
        """

        def may_follow(share: JobNodes) -> bool:
            # What was too little for the leader may do for a smaller job, and be cheaper.
            no_better = not step.entry or len(share.nodes) >= leader_size
            return share.whole and no_better and not self._holdings.companions(share)

        width = 2
        while len(shares := [*takewhile(may_follow, (p[0] for p in islice(parties, width)))]) > 1:
            self._walk(shares, [step])
            if self._holdings.wanted(shares):
                width = len(shares) // 2
            else:
                width = len(shares) * 2
                for _ in shares:
                    parties.popleft()

    def _walk(
        self, shares: Sequence[JobNodes], steps: Iterable[Offering], *, one_call: bool = False
    ) -> Trail:
        lessons, deadlines, turns = self._lessons, self._deadlines, self._survey.turns
        trail = Trail(misses=[lessons.fatal] if lessons.fatal else [])
        for step in steps:
            if lessons.fatal or not self._holdings.wanted(shares):
                break
            # A first try is worth making until Slurm gives up, but is not worth waiting for.
            in_time = clock.monotonic() < (deadlines.launch if trail.misses else deadlines.resume)
            if not (in_time and turns.acquire(timeout=deadlines.left_to_launch())):
                trail.out_of_time = True
                break
            try:
                if self._try(shares, step, trail) and one_call:
                    break
            finally:
                turns.release()
        return trail

    def _steps(self, shares: Sequence[JobNodes]) -> Iterator[Offering]:
        menu, nodes = self._survey.menu, nodes_of(self._holdings.wanted(shares))
        if not nodes:
            return iter(())
        # Calls that go side by side must be told the zone, or each would choose its own.
        regional = self._dispatch.needs_one_call(menu.first, nodes) or not shares[0].together
        shortages = self._site.state.shortages.current(clock.now())
        offerings = menu.offerings(self._group.entries)
        size = len(nodes) if any(share.whole for share in shares) else 1
        occupied = (zone for zone in menu.first.zones if zone in self._dispatch.policy_zones)
        return chain(
            (replace(menu.first, zones=(zone,)) for zone in occupied),
            failover.steps(
                offerings, size, shortages, self._survey.silent_zones, regional=regional
            ),
        )

    def _try(self, shares: Sequence[JobNodes], step: Offering, trail: Trail) -> bool:
        """Ask for the missing VMs at one step. Return False if the step could be passed over."""
        wanted = self._holdings.wanted(shares)
        if len(shares) == 1 and (companions := self._holdings.companions(shares[0])):
            trail.pinned = True
            near = failover.beside(step, companions)
            if near is None:
                return False
            step = near
        if step.compact and len(step.zones) > 1 and self._dispatch.policy_zones:
            return False  # Which policy to use depends on the zone.
        whole = any(share.whole for share in wanted) and not self._piecewise(shares, step)
        narrowed = failover.narrowed(
            step, len(nodes_of(wanted)) if whole else 1, self._lessons.misses
        )
        if isinstance(narrowed, FailedTry):
            trail.misses.append(narrowed)
            return False
        nodes = self._admit(wanted, narrowed, trail)
        if not nodes:
            return False
        if self._site.dry_run:
            self._rehearse(narrowed, nodes, whole)
            return True
        return self._create(shares, narrowed, nodes, whole, trail)

    def _piecewise(self, shares: Sequence[JobNodes], step: Offering) -> bool:
        """Whether a job that may span zones should now take what each zone has."""
        if len(shares) > 1 or shares[0].together or (step.compact and self._group.placements):
            return False
        return any(
            isinstance(miss.error, Stockout) and len(miss.offering.zones) > 1
            for miss in self._lessons.misses
        )

    def _admit(self, shares: Sequence[JobNodes], step: Offering, trail: Trail) -> list[str]:
        admission = admit(self._site, self._group.nodeset.nodeset_name, shares, step)
        self._dispatch.payers |= admission.payers
        for node, why in admission.refused.items():
            if isinstance(why, Failure):
                trail.refusals.setdefault(node, why)
        full = [why for why in admission.refused.values() if isinstance(why, Stockout)]
        if full:
            size = len(admission.refused) if len(shares) == 1 and shares[0].whole else 1
            trail.misses.append(FailedTry(step, size, full[0]))
        return admission.admitted

    def _create(
        self,
        shares: Sequence[JobNodes],
        step: Offering,
        nodes: list[str],
        whole: bool,
        trail: Trail,
    ) -> bool:
        holdings, delivery = self._holdings, self._dispatch.make(step, nodes, whole)
        holdings.outcome.made |= {each.name: each for each in delivery.made}
        holdings.outcome.queued.update(delivery.queued)
        missing, error = list(filter(holdings.outcome.is_open, nodes)), delivery.error
        if delivery.unsure:
            holdings.outcome.unsure |= dict.fromkeys(missing, str(error))
        elif error is None:
            trail.served_by = step
            self._lessons.unlearn(step, delivery.made)
        elif isinstance(error, AlreadyExists) and holdings.clear_namesakes(missing, step.zones):
            return self._try(shares, step, trail)
        else:
            if not delivery.may_follow:
                give_back(self._site, missing)
            if whole and len(shares) == 1 and delivery.made:
                self._dispatch.policy_zones -= {vm.zone for vm in holdings.roll_back(delivery.made)}
            miss = FailedTry(step, len(nodes) if whole else 1, error)
            # Part of a job is queued for this step, and the rest must not queue for another.
            final = delivery.may_follow or (bool(delivery.queued) and shares[0].fussy)
            trail.misses.append(self._lessons.learn(miss, final=final))
        return True

    def _rehearse(self, step: Offering, nodes: Sequence[str], whole: bool) -> None:
        group, menu, outcome = self._group, self._survey.menu, self._holdings.outcome
        outcome.queued.update(nodes)
        outcome.groups.append(
            {
                "nodeset": group.nodeset.nodeset_name,
                "nodes": hostlist.fold(nodes),
                "jobs": [job.handle for job in group.jobs],
                "all_or_nothing": whole,
                "offerings": [str(each) for each in menu.offerings(group.entries)],
                "refused_fallbacks": list(menu.refused.values()),
                "requests": self._dispatch.requests(step, nodes, whole),
            }
        )

    def _conclude(self, shares: Sequence[JobNodes], trail: Trail) -> None:
        if missing := nodes_of(self._holdings.wanted(shares)):
            group, first = self._group, shares[0]
            size = len(first.nodes) + len(first.peers) if first.job and len(shares) == 1 else 1
            self._holdings.outcome.failures |= trail.failures(
                missing,
                size,
                self._survey.menu.refused.values(),
                withheld=len(group.entries) < len(group.nodeset.fallback),
                cut_short=self._lessons.fatal is not None,
            )
