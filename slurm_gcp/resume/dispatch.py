"""One try at one offering: its policies, its calls side by side, and the record of them."""

import logging
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

from more_itertools import chunked, map_reduce
from msgspec import structs

from slurm_gcp import clock
from slurm_gcp.gce.errors import most_urgent
from slurm_gcp.gce.policies import policy_body
from slurm_gcp.limits.charging import scope_for
from slurm_gcp.model import labels
from slurm_gcp.model.cloud import Json, Placement, Template
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import CloudError, Invalid, StateError
from slurm_gcp.model.offering import Offering
from slurm_gcp.model.text import counted
from slurm_gcp.policy import ownership
from slurm_gcp.policy.launch_plan import Group
from slurm_gcp.provision.boot_metadata import boot_metadata
from slurm_gcp.provision.creators import CreateResult, creator_for
from slurm_gcp.provision.deadlines import Deadlines
from slurm_gcp.provision.properties import Identity
from slurm_gcp.provision.requests import CreateRequest
from slurm_gcp.resume.prepare import Prepared
from slurm_gcp.site import Site
from slurm_gcp.state.usage import Origin

_SHORTEST_RUN = 600
_CALLS_AT_ONCE = 32


@dataclass
class Dispatch:
    """Turns a step of one group into orders, and has them carried out."""

    site: Site
    survey: Prepared
    group: Group
    deadlines: Deadlines
    old_ids: Collection[str]
    # By node, the job that the ledger has charged.
    payers: dict[str, Job | None] = field(default_factory=dict)
    # Where the VMs are that use the group's policies.
    policy_zones: set[str] = field(default_factory=set)
    # For each policy that we have made sure of, whether it was new.
    _policies: dict[Placement, bool] = field(default_factory=dict)

    def requests(self, offering: Offering, nodes: Sequence[str], whole: bool) -> list[Json]:
        """Return what `make` would send."""
        orders = self._orders(offering, nodes, whole)
        policies = [
            {
                "method": "resourcePolicies.insert",
                "location": f"regions/{each.region}",
                "body": policy_body(each, self.site.signature),
            }
            for each in dict.fromkeys(order.placement for order in orders)
            if each
        ]
        creator = creator_for(self.site, self.group.nodeset, offering)
        return policies + [request for order in orders for request in creator.requests(order)]

    def make(self, offering: Offering, nodes: Sequence[str], whole: bool) -> CreateResult:
        orders = self._orders(offering, nodes, whole)
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            parts = list((pool.map if len(orders) > 1 else map)(self._deliver, orders))
        if offering.compact and self.group.placements and not self.policy_zones:
            self.policy_zones.update(vm.zone for each in parts for vm in each.made)
        errors = [each.error for each in parts if each.error]
        return CreateResult(
            made=[instance for each in parts for instance in each.made],
            error=most_urgent(errors) if errors else None,
            may_follow=any(each.may_follow for each in parts),
            unsure=any(each.unsure for each in parts),
            queued=tuple(node for each in parts for node in each.queued),
        )

    def needs_one_call(self, offering: Offering, nodes: Sequence[str]) -> bool:
        return len(self._calls(offering, nodes)) == 1

    def prepare_policies(self, offering: Offering) -> None:
        """Make the group's policies side by side, and learn where the older ones' VMs are."""
        nodeset = self.group.nodeset
        may_move = len(offering.zones) > 1 or any(each.zones for each in nodeset.fallback)

        def prepare(policy: Placement) -> None:
            with suppress(CloudError):  # Creating the VMs will meet it again, and say so.
                if not self._ensure(policy) and may_move:
                    zones = self.site.region_zones(nodeset.region)
                    label = labels.PLACEMENT, policy.name
                    members = self.site.cloud.instances.in_zones(zones, label).instances
                    self.policy_zones.update(each.zone for each in members)

        policies = set(self.group.placements.values())
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            list((pool.map if len(policies) > 1 else map)(prepare, policies))

    def _in_zone(self, policy: Placement | None, zone: str) -> Placement | None:
        """A policy's VMs must share a zone, so away from them its stand-in is used."""
        if policy is None or not self.policy_zones or zone in self.policy_zones:
            return policy
        number = self.site.region_zones(policy.region).index(zone) + 1
        return structs.replace(policy, name=ownership.stand_in_name(policy.name, number))

    def _calls(
        self, offering: Offering, nodes: Sequence[str]
    ) -> list[tuple[Placement | None, list[str]]]:
        most = creator_for(self.site, self.group.nodeset, offering).most_vms
        placements = self.group.placements if offering.compact else {}
        return [
            (self._in_zone(policy, offering.zones[0]), some)
            for policy, members in map_reduce(nodes, placements.get).items()
            for some in chunked(members, most)
        ]

    def _orders(self, offering: Offering, nodes: Sequence[str], whole: bool) -> list[CreateRequest]:
        site, nodeset, jobs = self.site, self.group.nodeset, self.group.jobs
        return [
            CreateRequest(
                identity=self._identity(offering.template),
                nodeset=nodeset,
                offering=offering,
                nodes=tuple(some),
                whole=whole,
                placement=policy,
                labels=self.group.labels,
                region_zones=site.region_zones(nodeset.region) if len(offering.zones) > 1 else (),
                job=jobs[0].id if jobs else None,
                run_seconds=self._run_seconds(),
                old_ids=self.old_ids,
                deadlines=self.deadlines,
            )
            for policy, some in self._calls(offering, nodes)
        ]

    def _identity(self, template: Template) -> Identity:
        site, config, known = self.site, self.site.config, self.survey.identities
        if template.link not in known:
            boot = boot_metadata(site, self.group.nodeset, template)
            cluster = config.slurm_cluster_name
            known[template.link] = Identity(cluster, site.controller, config.universe_domain, boot)
        return known[template.link]

    def _run_seconds(self) -> int | None:
        flex = self.group.nodeset.dws_flex
        if not flex.enabled:
            return None
        limits = [job.time_limit for job in self.group.jobs]
        # A shared VM goes on to other jobs, which the first one's time limit would cut short.
        if not (flex.use_job_duration and labels.JOB in self.group.labels and all(limits)):
            return flex.max_run_duration
        booting = round(self.deadlines.resume - self.deadlines.launch)
        return min(flex.max_run_duration, max(_SHORTEST_RUN, max(filter(None, limits)) + booting))

    def _ensure(self, policy: Placement) -> bool:
        if policy not in self._policies:
            self._policies[policy] = self._make_policy(policy)
        return self._policies[policy]

    def _make_policy(self, policy: Placement) -> bool:
        """Return whether it is new."""
        return self.site.cloud.policies.ensure(policy, self.site.signature)

    def _deliver(self, order: CreateRequest) -> CreateResult:
        creator, policy = creator_for(self.site, order.nodeset, order.offering), order.placement
        started = clock.monotonic()
        try:
            if policy:
                self._ensure(policy)
            delivery = creator.create(order)
            # Sync may have collected an old policy in the moment before we used it.
            complaint = str(delivery.error) if isinstance(delivery.error, Invalid) else ""
            if policy and policy.name in complaint and self._make_policy(policy):
                delivery = creator.create(order)
        except CloudError as error:
            delivery = CreateResult(error=error)
        with suppress(StateError), self.site.state.database.transaction():
            self._count(order, delivery)
        self._tell(order, delivery, clock.monotonic() - started)
        return delivery

    def _count(self, order: CreateRequest, delivery: CreateResult) -> None:
        site, nodeset = self.site, order.nodeset.nodeset_name
        asked = clock.now() - (clock.monotonic() - self.deadlines.started)

        # A job's own hash would run through all its nodes.
        for _, alike in groupby(delivery.made, lambda vm: id(self.payers[vm.name])):
            made = list(alike)
            job = self.payers[made[0].name]
            names = (job.handle, job.user, job.account) if job else ("", "", "")
            partition = scope_for(site, nodeset, job)[1]
            origin = Origin(*names, partition, labels.JOB in order.labels, asked)
            site.state.usage.attribute(made, nodeset, origin)
        rest = len(order.nodes) - len(delivery.made)
        count = site.state.counters.add
        count("launches", len(delivery.made), nodeset=nodeset, outcome="created", cause="")
        if delivery.queued:
            count("launches", rest, nodeset=nodeset, outcome="queued", cause="")
        elif delivery.error:
            count("launches", rest, nodeset=nodeset, outcome="failed", cause=delivery.error.kind)

    def _tell(self, order: CreateRequest, delivery: CreateResult, seconds: float) -> None:
        offering, error = order.offering, delivery.error
        jobs = self.group.jobs_by_node.on(order.nodes)
        detail: Json = {
            "machine_type": offering.machine_type,
            "model": offering.model,
            "operation": delivery.operation,
        }
        for zone, names in map_reduce(delivery.made, lambda e: e.zone, lambda e: e.name).items():
            message = (
                f"created {counted(len(names), 'VM')}, {offering.kind} in {zone} ({seconds:.1f}s)"
            )
            self.site.record("created", names, message, jobs, zones=[zone], **detail)
        made = {each.name for each in delivery.made}
        rest = [node for node in order.nodes if node not in made]
        if error and error.zone in offering.zones:
            offering = replace(offering, zones=(error.zone,))
        detail["zones"] = offering.zones
        if delivery.queued:
            message = f"queued for flex-start capacity, {offering}, as {delivery.operation}"
            self.site.record("queued", rest, message, jobs, **detail)
        elif error:
            message = f"{offering}: {error.kind} ({error.code or 'no code'}): {error}"
            detail |= {"cause": error.kind, "code": error.code, "words": str(error)}
            self.site.record("attempt_failed", rest, message, jobs, level=logging.WARNING, **detail)
