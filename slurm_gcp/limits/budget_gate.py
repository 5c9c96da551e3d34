"""Holding jobs to the budgets: as a resume asks for their VMs, and while they are pending."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property

from slurm_gcp import clock
from slurm_gcp.config.names import node_names
from slurm_gcp.config.schema import price_key
from slurm_gcp.limits import budgets, prices
from slurm_gcp.limits.node_sizes import NodeSizes
from slurm_gcp.model.budgets import Commitment, Standing
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import SlurmError
from slurm_gcp.model.launch import Failure
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.shares import Allocation, Size
from slurm_gcp.policy import budgets as rules
from slurm_gcp.policy.shares import fraction_of
from slurm_gcp.site import Site
from slurm_gcp.slurm import allocations

# The key of a note: by job, the part of each node that Slurm gave it when it was refused.
REFUSED_PARTS = "budget_refused_parts"


class _Gate:
    def __init__(self, site: Site, jobs: Iterable[Job]) -> None:
        self._site = site
        self._sizes = NodeSizes(site)
        accounts = {job.account for job in jobs}
        self._standings = budgets.standings(site, accounts) if site.config.budgets else []

    def _covering(self, job: Job | None) -> list[Standing]:
        return rules.covering(self._standings, job.account if job else "")

    def is_safe(self, job: Job | None) -> bool:
        return bool(job) and any(budget.safe for budget in self._covering(job))


class LaunchGate(_Gate):
    """Make it before the ledger's transaction, since it may ask Slurm and the cloud."""

    def __init__(self, site: Site, jobs: Collection[Job], offering: Offering) -> None:
        super().__init__(site, jobs)
        self._offering = offering
        self._hourly = prices.of_offering(site, offering).hourly if self._standings else None
        self._parts: dict[int, float] = {}
        if safe := {job.id for job in jobs if self.is_safe(job)}:
            with suppress(SlurmError):  # The jobs are then taken to hold whole nodes.
                for held in allocations.in_state(site.slurm, "CONFIGURING"):
                    if held.id in safe and (ours := list(filter(site.nodeset_name, held.nodes))):
                        self._parts[held.id] = max(self._sizes.spread_evenly(held, ours).values())

    def refusal(self, job: Job | None) -> Failure | None:
        """Return why a job gets no VM, as far as can be told without the database."""
        config, offering, covering = self._site.config, self._offering, self._covering(job)
        if why := rules.spent(covering, config.currency):
            return Failure(Cause.BUDGET, why, "job")
        if covering and self._hourly is None:
            key = price_key(offering.machine_type, offering.model)
            why = (
                f"budget {covering[0].name} cannot count a VM that has no price. "
                f"Set {key}, or run `slurm-gcp prices --update`."
            )
            everyone = any(budget.accounts is None for budget in covering)
            return Failure(Cause.INVALID, why, "nodeset" if everyone else "job")
        strict = (budget.safe or budget.state == "spent" for budget in self._standings)
        if job and not job.user and any(strict):
            return Failure(Cause.TRANSIENT, "there are budgets, and squeue did not show this job.")
        return None

    def unaffordable(self, job: Job | None, nodes: Collection[str]) -> Failure | None:
        """Call this and `commit` in one transaction, so that no other resume comes between."""
        if job is None or not self.is_safe(job):
            return None
        state, part = self._site.state, self._parts.get(job.id, 1)
        cost = _cost(job, part * len(nodes), self._hourly)
        committed = state.commitments.by_account(job.handle, nodes)
        why = rules.unaffordable(self._covering(job), committed, cost, self._site.config.currency)
        if why is None:
            return None
        if self._offering.entry and cost:
            # The nodeset's first choice may come back, and may be cheap enough.
            return Failure(Cause.BUDGET, f"on {self._offering.kind}, {why}", "job", retryable=True)
        refused = state.notes.get(REFUSED_PARTS) or {}
        state.notes.put(REFUSED_PARTS, refused | {_family(job): part})
        return Failure(Cause.BUDGET, why, "job")

    def commit(self, job: Job | None, nodes: Collection[str]) -> None:
        if job and self.is_safe(job):
            amount = _cost(job, self._parts.get(job.id, 1), self._hourly) or 0
            self._site.state.commitments.add(
                Commitment(job.handle, node, job.account, amount, clock.now()) for node in nodes
            )


class QueueGate(_Gate):
    def __init__(self, site: Site, jobs: Iterable[Job]) -> None:
        super().__init__(site, jobs)
        self._price = cache(lambda name: prices.of_nodeset(site, site.config.nodeset[name]).hourly)

    def barred(self, job: Job, counts: Mapping[str, int]) -> dict[str, Failure]:
        """Return the nodesets that a pending job must stay off, given its nodes in each."""
        covering, currency = self._covering(job), self._site.config.currency
        if why := rules.spent(covering, currency):
            return dict.fromkeys(counts, Failure(Cause.BUDGET, why, "job"))
        barred = {}
        for nodeset, count in counts.items() if self.is_safe(job) else ():
            count = max(count, job.saved.nodes)
            cost = _cost(job, self._part(job, nodeset, count) * count, self._price(nodeset))
            if why := rules.unaffordable(covering, self._committed, cost, currency):
                barred[nodeset] = Failure(Cause.BUDGET, why, "job")
        return barred

    @cached_property
    def _committed(self) -> dict[str, float]:
        return self._site.state.commitments.by_account()

    @cached_property
    def _asked(self) -> dict[int, Allocation]:
        return {job.id: job for job in allocations.in_state(self._site.slurm, "PENDING")}

    @cached_property
    def _refused_parts(self) -> dict[str, float]:
        return self._site.state.notes.get(REFUSED_PARTS) or {}

    def _part(self, job: Job, nodeset: str, count: int) -> float:
        asked, config = self._asked.get(job.id), self._site.config
        if asked is None or asked.exclusive:
            return 1
        size = self._sizes.of(next(iter(node_names(config, config.nodeset[nodeset]))))
        part = fraction_of(asked.total, Size(*(amount * count for amount in size)))
        # Slurm may give a job more than it asks for, such as whole cores.
        return max(part, self._refused_parts.get(_family(job), 0))


def _cost(job: Job, vms: float, hourly: float | None) -> float | None:
    return None if job.time_limit is None else vms * (hourly or 0) * job.time_limit / 3600


def _family(job: Job) -> str:
    """The tasks of an array are alike."""
    return str(job.array_id or job.id)
