"""How many VMs may be made that no job has asked for. Jobs come first."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from slurm_gcp.config.schema import Nodeset
from slurm_gcp.limits import budgets, charging, kept_room
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.policy import charges
from slurm_gcp.site import Site


class SpareRoom:
    def __init__(self, site: Site, jobs: Collection[Job]) -> None:
        self._site, self._jobs = site, jobs
        self._maxima = charges.maxima(site.config)

    @cached_property
    def spent_budget(self) -> str | None:
        """Say which budget of the whole cluster is spent, if one is."""
        for budget in budgets.standings(self._site) if self._site.config.budgets else ():
            if budget.active and budget.accounts is None and budget.state == "spent":
                return f"budget {budget.name} is spent"
        return None

    def quota_is_wanted(self, nodeset: Nodeset) -> bool:
        """Whether a job waits for quota in the nodeset's region, and cannot use its nodes."""
        config = self._site.config
        for partitions in self._waiting_for_quota:
            known = filter(None, map(config.partitions.get, partitions.split(",")))
            theirs = {name for partition in known for name in partition.partition_nodeset}
            regions = {config.nodeset[name].region for name in theirs & config.nodeset.keys()}
            if nodeset.region in regions and theirs != {nodeset.nodeset_name}:
                return True
        return False

    def take(self, nodeset: Nodeset, count: int) -> int:
        """Return how many of these VMs the limits allow, and count them as made."""
        if not (self._maxima and count):
            return count
        scope = charging.scope_for(self._site, nodeset.nodeset_name, None)
        charge = charging.usual_charge(self._site, nodeset)
        for level in self._maxima.keys() & ancestors(scope):
            for resource, maximum in self._maxima[level].items():
                if charge.get(resource):
                    inside = (used for payer, used in self._used if level in ancestors(payer))
                    left = maximum - sum(used.get(resource, 0) for used in inside)
                    count = min(count, max(0, left) // charge[resource])
        self._used.extend([(scope, charge)] * count)
        return count

    @cached_property
    def _waiting_for_quota(self) -> set[str]:
        told = ((job, slurm_texts.read(job.notice)) for job in self._jobs if job.state == "PENDING")
        return {
            job.partition
            for job, stated in told
            if stated and stated.cause is Cause.QUOTA and not stated.never_fits and job.priority
        }

    @cached_property
    def _used(self) -> list[tuple[LimitScope, Mapping[str, int]]]:
        """Return the charges of the VMs, and of the nodes that jobs are about to get."""
        site = self._site
        with site.state.ledger(self._maxima) as ledger:
            used = {entry.key: (entry.scope, entry.resources) for entry in ledger.entries()}
        for node, scope in self._promised():
            if node not in used and (nodeset := site.config.nodeset.get(site.nodeset_name(node))):
                used[node] = scope, charging.usual_charge(site, nodeset)
        return list(used.values())

    def _promised(self) -> Iterable[tuple[str, LimitScope]]:
        site = self._site
        for job in self._jobs:
            for node in job.nodes if job.state == "CONFIGURING" else ():
                yield node, charging.scope_for(site, site.nodeset_name(node), job)
        for kept in kept_room.every(site):
            yield from ((node, kept.scope) for node in kept.nodes)
