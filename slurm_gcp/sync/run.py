"""One pass."""

import logging
from dataclasses import asdict, dataclass, field

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model.cloud import Policy
from slurm_gcp.model.cluster import Job
from slurm_gcp.nodes import cooldowns
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync import safeguards
from slurm_gcp.sync.apply import apply, describe
from slurm_gcp.sync.decide import Decision, PassMemory, decide, memory_after
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.rules import Action
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import (
    deferrals,
    flex_groups,
    maintenance,
    notices,
    placement_policies,
    records,
    topology,
)

log = logging.getLogger(__name__)

# Keys of notes: when a pass last ran, and when one last ran without a problem.
LAST_PASS = "last_pass"
LAST_GOOD_PASS = "last_good_pass"
_HINDSIGHT = "hindsight"


@dataclass
class Pass:
    snapshot: Snapshot
    # Every decision but those to do nothing.
    decisions: list[Decision] = field(default_factory=list)
    policies: list[Policy] = field(default_factory=list)
    groups: list[flex_groups.Ending] = field(default_factory=list)
    woken: list[Job] = field(default_factory=list)
    # What maintenance and topology did, or would do, a sentence each.
    upkeep: list[str] = field(default_factory=list)


def recall(site: Site) -> PassMemory:
    return PassMemory(**(site.state.notes.get(_HINDSIGHT) or {}))


def sync(site: Site) -> Pass:
    """Make Slurm and the cloud agree. Whatever fails is left in `site.problems`."""
    state, config = site.state, site.config
    state.database.set_aside_if_corrupt()
    last_pass, past = state.notes.get(LAST_PASS), recall(site)
    snapshot = observe(site)
    result = Pass(snapshot)
    _note_gaps(site, snapshot)
    decisions = [] if snapshot.slurm_error else decide(config, snapshot, past)
    allowed = safeguards.capped(config.max_deletions_per_sync, decisions, last_pass)
    result.decisions = safeguards.confirmed(site, snapshot, past, allowed)
    result.policies = placement_policies.unused_policies(config, site.signature, snapshot)
    result.groups = flex_groups.ended_groups(config, site.signature, snapshot)
    if not site.dry_run:
        _act(site, result)
        with site.best_effort("record the VMs"):
            records.update_usage(site, snapshot, last_pass)
    with site.best_effort("bring the ledger up to date"):
        records.update_ledger(site, snapshot)
    if not snapshot.slurm_error:
        with site.best_effort("let deferred jobs start"):
            result.woken = deferrals.lift(site, snapshot)
        with site.best_effort("attend to host maintenance"):
            result.upkeep += maintenance.reconcile(site, snapshot)
        with site.best_effort("bring the topology up to date"):
            result.upkeep += topology.reconcile(site, snapshot)
        _remember(site, snapshot, memory_after(decisions, past, snapshot.now), past)
    _finish(site, snapshot)
    state.database.set_aside_if_corrupt()
    return result


def _note_gaps(site: Site, snapshot: Snapshot) -> None:
    gaps = [f"Slurm, so nothing is changed: {snapshot.slurm_error}"] if snapshot.slurm_error else []
    gaps += [
        f"all of {region}: {why}" for region, why in snapshot.unreachable.items()
    ] + snapshot.gaps
    for gap in gaps:
        site.problems.append(f"Could not read {gap}")
        log.error("%s", site.problems[-1])


def _act(site: Site, result: Pass) -> None:
    snapshot = result.snapshot
    due = [each for each in result.decisions if each.rule.action is not Action.WAIT]
    apply(site, snapshot, safeguards.still_due(site, due))
    waiting = (each for each in result.decisions if each.rule.action is Action.WAIT)
    for rule, names in map_reduce(waiting, lambda e: e.rule, lambda e: e.facts.name).items():
        log.info("%s: %s", hostlist.fold(names), describe(rule))
    if snapshot.has_expired_cooldowns:
        with site.best_effort("delete the cooldowns that have ended"):
            cooldowns.delete_expired(site)
    for ending in result.groups:
        with site.best_effort(f"delete instance group {ending.group.name}"):
            flex_groups.end_group(site, snapshot, ending)
    if result.policies:
        log.info("Deleting unused policies: %s", ", ".join(each.name for each in result.policies))
        with site.best_effort("delete placement policies"):
            placement_policies.delete_policies(site, result.policies)
    if not snapshot.slurm_error:
        with site.best_effort("bring the jobs' comments up to date"):
            notices.update(site, snapshot)


def _remember(site: Site, snapshot: Snapshot, now: PassMemory, past: PassMemory) -> None:
    if now != past:
        site.state.notes.put(_HINDSIGHT, asdict(now))
    if not snapshot.unreachable and not site.dry_run:
        site.state.attempts.finish(each.request_id for each in snapshot.ended_attempts)
        for claim in snapshot.dead_claims:
            site.record(
                "resume_died",
                claimed([claim]),
                f"resume {claim.invocation} was killed",
                [job for job in snapshot.jobs if job.nodes],
                level=logging.WARNING,
                cause="resume_died",
            )
            site.state.locks.drop_claim(claim.invocation)


def _finish(site: Site, snapshot: Snapshot) -> None:
    site.state.notes.put(LAST_PASS, snapshot.now)
    if not site.problems:
        site.state.notes.put(LAST_GOOD_PASS, clock.now())
