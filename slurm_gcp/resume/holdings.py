"""What a group has so far: its VMs, and the names that are not free."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from slurm_gcp.limits.admission import give_back
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.launch import Outcome
from slurm_gcp.policy.launch_plan import Group, JobNodes
from slurm_gcp.provision import vms
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.resume import leftovers
from slurm_gcp.resume.prepare import Prepared
from slurm_gcp.site import Site


@dataclass
class Holdings:
    site: Site
    survey: Prepared
    group: Group
    deadlines: Deadlines
    caller: leftovers.Caller
    outcome: Outcome = field(default_factory=Outcome)
    # VMs that had these names before, and so are no sign that a request worked.
    old_ids: set[str] = field(default_factory=set)
    _blocked: set[str] = field(default_factory=set)

    def wanted(self, shares: Sequence[JobNodes]) -> list[JobNodes]:
        """Return the shares less their settled nodes, and less the jobs that cannot start."""
        wanted = []
        for share in shares:
            free = filterfalse(self._blocked.__contains__, share.nodes)
            nodes = tuple(filter(self.outcome.is_open, free))
            if nodes and not (share.whole and not self._blocked.isdisjoint(share.nodes)):
                wanted.append(replace(share, nodes=nodes))
        return wanted

    def companions(self, share: JobNodes) -> list[Instance]:
        """Return the VMs that the rest of a job's must stay beside."""
        if not share.together:
            return []
        have = ChainMap(self.outcome.made, self.outcome.kept)
        older = self._existing(share.peers)
        return [have[node] for node in share.nodes if node in have] + [
            vm for vm in older if not vm.stopped and vms.is_ours(self.site, vm)
        ]

    def clear_leftovers(self) -> None:
        self._clear(self._existing(self.group.nodes))

    def clear_namesakes(self, nodes: Sequence[str], zones: Sequence[str]) -> bool:
        """Deal with VMs of these names that the survey missed. Return whether there were any."""
        found, names = self.site.cloud.instances.in_zones(zones, None).instances, set(nodes)
        new = [each for each in found if each.name in names and each.id not in self.old_ids]
        self._clear(new)
        return bool(new)

    def roll_back(self, made: Sequence[Instance]) -> list[Instance]:
        """Delete a job's VMs in one zone, so that all of it can try the next. Return those gone."""
        site, names = self.site, [each.name for each in made]
        jobs = self.group.jobs_by_node.on(names)
        site.record("rolled_back", names, "the job's other VMs failed", jobs)
        errors = vms.delete(site, made, wait=self.deadlines.wait_for_operation())
        gone = [each for each in made if each.id not in errors]
        self.old_ids.update(each.id for each in gone)
        for each in gone:
            del self.outcome.made[each.name]
        give_back(site, [each.name for each in gone])
        return gone

    def final(self) -> Outcome:
        outcome = self.outcome
        outcome.failures = {n: why for n, why in outcome.failures.items() if outcome.is_open(n)}
        outcome.skipped = set(filter(outcome.is_open, self.group.nodes)) - outcome.failures.keys()
        return outcome

    def _existing(self, nodes: Sequence[str]) -> list[Instance]:
        return [vm for node in nodes for vm in self.survey.existing.get(node, ())]

    def _clear(self, instances: Sequence[Instance]) -> None:
        within = self.deadlines.wait_for_operation()
        cleared = leftovers.clear(self.site, instances, self.caller, within=within)
        self.old_ids.update(each.id for each in instances)
        self._blocked.update(cleared.failures)
        self.outcome.absorb(cleared)
