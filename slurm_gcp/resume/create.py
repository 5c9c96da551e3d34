"""One try at one offering: its calls side by side, and the record of them."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from more_itertools import chunked, map_reduce
from msgspec.structs import replace

from slurm_gcp import clock
from slurm_gcp.fan_out import side_by_side
from slurm_gcp.gce.policies import policy_body
from slurm_gcp.limits.charging import scope_for
from slurm_gcp.model import labels
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance, Json, Placement, Template
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, Invalid, StateError
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.text import counted
from slurm_gcp.policy.failover import Try
from slurm_gcp.policy.launch_plan import Group, labels_for
from slurm_gcp.provision import vms
from slurm_gcp.provision.boot_metadata import boot_metadata, origin
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.provision.properties import Identity
from slurm_gcp.provision.provisioner import CreateResult, Provisioner, combined
from slurm_gcp.provision.provisioners import provisioner_for
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.resume.placement_policies import PlacementPolicies
from slurm_gcp.resume.prepare import Prepared
from slurm_gcp.site import Site
from slurm_gcp.state.usage import Origin

_SHORTEST_RUN = 600
_CALLS_AT_ONCE = 32

# By node, the job that the ledger has charged.
Payers = Mapping[str, Job | None]


def _by_payer(made: Iterable[Instance], payers: Payers) -> Iterable[list[Instance]]:
    return map_reduce(made, lambda vm: (job := payers[vm.name]) and job.id).values()


@dataclass(frozen=True)
class Creator:
    """Turns a group's tries into requests, and hands them to their provisioner."""

    site: Site
    prepared: Prepared
    group: Group
    deadlines: Deadlines
    policies: PlacementPolicies

    def api_calls(self, attempt: Try, nodes: Sequence[str]) -> list[Json]:
        """Return what `create` would send."""
        requests = self._requests(attempt, nodes, ())
        policies = [
            {
                "method": "resourcePolicies.insert",
                "location": f"regions/{policy.region}",
                "body": policy_body(policy, self.site.signature),
            }
            for policy in dict.fromkeys(request.placement for request in requests)
            if policy
        ]
        provisioner = self._provisioner(attempt.offering)
        return policies + [call for request in requests for call in provisioner.api_calls(request)]

    def create(self, attempt: Try, payers: Payers, old_ids: Collection[str]) -> CreateResult:
        """Create the payers' nodes. `old_ids` are of the VMs that had those names before."""
        requests = self._requests(attempt, list(payers), old_ids)
        return combined(side_by_side(partial(self._send, payers), requests, _CALLS_AT_ONCE))

    @property
    def inserts_singly(self) -> bool:
        """Once VMs are scarce, a job that needs all of its own must not be left with a few."""
        group, prepared = self.group, self.prepared
        is_scarce = prepared.shortages_met or prepared.known_shortages
        return group.single_inserts and bool(group.own_labels or not is_scarce)

    def _provisioner(self, offering: Offering) -> Provisioner:
        singly = self.inserts_singly and len(offering.zones) == 1
        return provisioner_for(self.site, self.group.nodeset, offering, singly=singly)

    def needs_one_call(self, offering: Offering, nodes: Sequence[str]) -> bool:
        return len(self._calls(offering, nodes)) == 1

    def _calls(
        self, offering: Offering, nodes: Sequence[str]
    ) -> list[tuple[Placement | None, list[str]]]:
        most = self._provisioner(offering).most_vms_a_call
        placements = self.group.placements if offering.compact else {}
        return [
            (self.policies.in_zone(policy, offering.zones[0]), some)
            for policy, members in map_reduce(nodes, placements.get).items()
            for some in chunked(members, most)
        ]

    def _requests(
        self, attempt: Try, nodes: Sequence[str], old_ids: Collection[str]
    ) -> list[CreateRequest]:
        offering, jobs = attempt.offering, self.group.jobs
        return [
            CreateRequest(
                identity=self._identity(offering.template),
                nodeset=self.group.nodeset,
                offering=offering,
                nodes=tuple(some),
                all_or_nothing=attempt.all_or_nothing,
                placement=policy,
                labels=self.group.labels,
                job=jobs[0].id if jobs else None,
                run_seconds=self._run_seconds(),
                old_ids=old_ids,
                deadlines=self.deadlines,
                own_labels=self.group.own_labels,
            )
            for policy, some in self._calls(offering, nodes)
        ]

    def _identity(self, template: Template) -> Identity:
        site, config, known = self.site, self.site.config, self.prepared.identities
        if template.link not in known:
            boot = boot_metadata(site, self.group.nodeset, template)
            known[template.link] = Identity(
                config.slurm_cluster_name,
                site.controller,
                config.universe_domain,
                boot,
                origin(site, self.group.nodeset, template, boot),
            )
        return known[template.link]

    def _run_seconds(self) -> int | None:
        flex = self.group.nodeset.dws_flex
        if not flex.enabled:
            return None
        limits = [job.time_limit for job in self.group.jobs]
        # A shared VM goes on to other jobs, which the first one's time limit would cut short.
        if not (flex.use_job_duration and labels.JOB in self.group.labels and all(limits)):
            return flex.max_run_duration
        needed = max(filter(None, limits)) + self.deadlines.boot_seconds
        return min(flex.max_run_duration, max(_SHORTEST_RUN, needed))

    def _send(self, payers: Payers, request: CreateRequest) -> CreateResult:
        provisioner = self._provisioner(request.offering)
        request = replace(request, labels=self._labels_of(payers[request.nodes[0]]))
        policy, started = request.placement, clock.monotonic()
        try:
            if policy:
                self.policies.ensure(policy)
            result = provisioner.create(request)
            # Sync may have collected an old policy in the moment before we used it.
            complaint = str(result.error) if isinstance(result.error, Invalid) else ""
            if policy and policy.name in complaint and self.policies.create(policy):
                result = provisioner.create(request)
        except CloudError as error:
            result = CreateResult(error=error)
        with suppress(StateError), self.site.state.database.transaction():
            self._count(request, result, payers)
        self._record(request, result, clock.monotonic() - started)
        with self.site.best_effort("label the VMs with who pays for them"):
            self._relabel(request, result, payers)
        return result

    def _labels_of(self, payer: Job | None) -> Mapping[str, str]:
        """Of jobs that share a node, it is not always the first that has room to pay for it."""
        config = self.site.config
        if config.has_limits and payer and not self.group.own_labels:
            return labels_for(config, self.group.nodeset, payer)
        return self.group.labels

    def _relabel(self, request: CreateRequest, result: CreateResult, payers: Payers) -> None:
        """One call has one set of labels, and a lost ledger is rebuilt from the labels."""
        for made in _by_payer(result.made if self.site.config.has_limits else (), payers):
            wanted = self._labels_of(payers[made[0].name])
            for vm in made if wanted != request.labels else ():
                vms.relabel(self.site, vm, {**dict.fromkeys(request.labels), **wanted})

    def _count(self, request: CreateRequest, result: CreateResult, payers: Payers) -> None:
        site, nodeset = self.site, request.nodeset.nodeset_name
        asked = clock.now() - (clock.monotonic() - self.deadlines.started)
        every = (*result.made, *result.stopped)
        for made in _by_payer(every, payers):
            job = payers[made[0].name]
            names = (job.handle, job.user, job.account) if job else ("", "", "")
            partition = scope_for(site, nodeset, job)[1]
            origin = Origin(*names, partition, labels.JOB in request.labels, asked)
            site.state.usage.attribute(made, nodeset, origin)
        rest = len(request.nodes) - len(result.made)
        count = site.state.counters.add
        count("launches", len(result.made), nodeset=nodeset, outcome="created", cause="")
        if result.queued:
            count("launches", rest, nodeset=nodeset, outcome="queued", cause="")
        elif result.error:
            cause = Cause(result.error.kind).kind
            count("launches", rest, nodeset=nodeset, outcome="failed", cause=cause)

    def _record(self, request: CreateRequest, result: CreateResult, seconds: float) -> None:
        offering, error = request.offering, result.error
        jobs = self.group.jobs_by_node.on(request.nodes)
        detail: Json = {
            "machine_type": offering.machine_type,
            "model": offering.model,
            "operation": result.operation,
        }
        alike = map_reduce(result.made, lambda vm: (vm.zone, vm.machine_type), lambda vm: vm.name)
        for (zone, machine_type), names in alike.items():
            used = offering.of_type(machine_type)
            message = f"created {counted(len(names), 'VM')}, {used.kind} in {zone} ({seconds:.1f}s)"
            own: Json = detail | {"machine_type": used.machine_type, "zones": [zone]}
            self.site.record("created", names, message, jobs, **own)
        made = {vm.name for vm in result.made}
        rest = [node for node in request.nodes if node not in made]
        if error and error.zone in offering.zones:
            offering = replace(offering, zones=(error.zone,))
        detail["zones"] = offering.zones
        if result.queued:
            message = f"queued for flex-start capacity, {offering}, as {result.operation}"
            self.site.record("queued", rest, message, jobs, **detail)
        elif error:
            message = f"{offering}: {error.kind} ({error.code or 'no code'}): {error}"
            detail |= {"cause": error.kind, "code": error.code, "words": str(error)}
            self.site.record("attempt_failed", rest, message, jobs, level=logging.WARNING, **detail)
