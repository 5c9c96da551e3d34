"""What `why` goes by. Slurm answers anybody; the history and the cloud, only an administrator."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

from more_itertools import first, map_reduce

from slurm_gcp import clock
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Cooldown, Job, SlurmReservation
from slurm_gcp.model.history import Deferral, Event
from slurm_gcp.model.slurm_texts import LAUNCH_ERROR
from slurm_gcp.model.text import duration
from slurm_gcp.nodes.cooldowns import among
from slurm_gcp.report.counts import failure_behind
from slurm_gcp.report.why import causes
from slurm_gcp.report.why.verdict import Explanation
from slurm_gcp.site import Site
from slurm_gcp.slurm import needs
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.slurm.inventory import Inventory, take_inventory
from slurm_gcp.sync.decide import Decision, decide
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.run import recall
from slurm_gcp.sync.snapshot import Snapshot


@dataclass
class Evidence:
    """Each source is read once, and only if a verdict needs it."""

    slurm: Slurm
    # Set for whoever can read the configuration, and `site` only with the history as well.
    configured: Site | None = None
    site: Site | None = None
    now: float = field(default_factory=clock.now)
    # What could not be read, a sentence each.
    gaps: list[str] = field(default_factory=list)
    # Whether to ask Slurm about all pending jobs at once.
    expect_many_jobs: bool = False
    _wants: dict[int, dict[int, needs.Needs]] = field(default_factory=dict)
    _boot_failures: dict[str, list[Event]] = field(default_factory=dict)

    @cached_property
    def inventory(self) -> Inventory:
        return take_inventory(self.slurm)

    @cached_property
    def cooldowns(self) -> list[Cooldown]:
        """Return the active cooldowns, the longest first."""
        active = (held for held in among(self._reservations) if held.until > self.now)
        return sorted(active, key=lambda cooldown: -cooldown.until)

    @cached_property
    def vm_ends(self) -> dict[str, float]:
        """Return by node when its VM ends, where Slurm has been told."""
        ours = (held for held in self._reservations if held.name.startswith(slurm_texts.VM_ENDS))
        return {node: held.start for held in ours for node in held.nodes}

    @cached_property
    def _reservations(self) -> list[SlurmReservation]:
        return self.slurm.reservations()

    @cached_property
    def snapshot(self) -> Snapshot | None:
        snapshot = observe(self.site) if self.site else None
        for region, why in snapshot.unreachable.items() if snapshot else ():
            self.gaps.append(f"The VMs in {region} cannot be read: {why}")
        return snapshot

    @cached_property
    def deferrals(self) -> dict[int, Deferral]:
        return (
            {deferral.job: deferral for deferral in self.site.state.deferrals.all()}
            if self.site
            else {}
        )

    @cached_property
    def _notices(self) -> list[str]:
        """Without --array, squeue shows one comment for all of an array's pending tasks."""
        rows = self.slurm.queue(("State", "admin_comment"), "--array", states="PENDING")
        return list(map(slurm_texts.our_text, dict.fromkeys(row["admin_comment"] for row in rows)))

    @cached_property
    def _first_restricted(self) -> dict[str, tuple[int, int]]:
        restricted = (job for job in self.slurm.jobs(states="PENDING") if job.saved.checksum)
        return map_reduce(restricted, lambda job: job.partition, lambda job: job.rank, min)

    def has_restricted_job_ahead(self, job: Job) -> bool:
        """Slurm's main scheduler stops at the first job in a partition that lacks nodes."""
        return self._first_restricted.get(job.partition, job.rank) < job.rank

    def boot_failures(self, nodeset: str) -> list[Event]:
        if nodeset not in self._boot_failures:
            events = self.site.state.events.of_nodeset(nodeset) if self.site else []
            self._boot_failures[nodeset] = [
                event for event in events if event.kind == "boot_failed"
            ]
        return self._boot_failures[nodeset]

    def wants(self, job: Job) -> needs.Needs | None:
        """Return what a pending job asks for. One call answers for a whole array or het job."""
        if self.expect_many_jobs:
            return self._all_wants.get(job.id)
        whole = job.array_id or job.whole_id
        if whole not in self._wants:
            self._wants[whole] = {job.id: its for job, its in needs.pending(self.slurm, whole)}
        found = self._wants[whole]
        # squeue folds an array's waiting tasks into one, and they all ask for the same.
        return found.get(job.id) or (first(found.values(), None) if job.array_id else None)

    @cached_property
    def _all_wants(self) -> dict[int, needs.Needs]:
        return {job.id: wanted for job, wanted in needs.pending(self.slurm)}

    def decisions(self, nodes: Collection[str]) -> list[Decision]:
        """Return what a sync pass would make of these nodes now."""
        return [self._decisions[name] for name in nodes if name in self._decisions]

    @cached_property
    def _decisions(self) -> dict[str, Decision]:
        snapshot = self.snapshot
        if not self.site or not snapshot or snapshot.slurm_error:
            return {}
        names = [*{**snapshot.nodes, **snapshot.instances}]
        found = decide(self.site.config, snapshot, recall(self.site), names)
        return {decision.facts.name: decision for decision in found}

    def loss(self, nodes: Collection[str]) -> Explanation | None:
        """Return what has befallen one of these nodes, that Slurm has yet to hear of."""
        for facts, rule in self.decisions(nodes):
            if rule.cause:
                return Explanation(rule.cause, f"{facts.name}: {rule.reason}")
        return None

    def behind(self, cooldown: Cooldown, comment: str = "") -> Explanation:
        """Return the failure behind a cooldown. `comment` is that of a job which it holds up."""
        event = failure_behind(self.site, cooldown) if self.site else None
        found = causes.from_event(event) if event else None
        if not found:
            told = (comment, *self._notices)
            its = (text for text in told if slurm_texts.names_moment(text, cooldown.until))
            found = causes.from_text(first(its, ""))
        if not found:
            reasons = {
                self.inventory.nodes[n].reason for n in cooldown.nodes if n in self.inventory.nodes
            }
            found = causes.agreed(
                causes.from_text(reason)
                for reason in sorted(reasons)
                if reason.startswith(LAUNCH_ERROR)
            )
        return found or Explanation(Cause.COOLDOWN, "")

    def flex_request(self, nodes: Collection[str], comment: str = "") -> str:
        """Describe the queued request for one of these nodes, if there is one."""
        if self.snapshot is None or self.snapshot.unreachable:
            return comment if comment.startswith(slurm_texts.QUEUED) else ""
        for request in self.snapshot.requests:
            if request.queued and not set(nodes).isdisjoint(request.nodes):
                waited = duration(self.now - request.created)
                return f"Request {request.name} has waited {waited}. {request.note}"
        return ""

    def boot_deadline(self, node: str, since: float) -> float | None:
        """Return when Slurm gives up on a node that it has been powering up."""
        nodeset = self.site and self.site.config.nodeset.get(self.site.nodeset_name(node))
        return since + self.site.resume_timeout(nodeset) if self.site and nodeset else None
