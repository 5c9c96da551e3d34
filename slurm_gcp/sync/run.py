"""One pass: observe, decide by the table, apply, and then the tasks."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.nodes import boot_failures
from slurm_gcp.provision.in_flight import claimed
from slurm_gcp.site import Site
from slurm_gcp.slurm import hostlist
from slurm_gcp.sync import backup, safeguards
from slurm_gcp.sync.apply import apply, describe
from slurm_gcp.sync.decide import Decision, PassMemory, decide, memory_after
from slurm_gcp.sync.observe import observe
from slurm_gcp.sync.rules import Action
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks import (
    capacity_requests,
    cooldowns,
    faulty_hosts,
    former_vms,
    held_jobs,
    instance_ids,
    lifetimes,
    maintenance,
    node_places,
    notices,
    placement_policies,
    records,
    rollouts,
    spend,
    topology,
    trials,
    unconfigured,
    waiting_jobs,
    warm,
)
from slurm_gcp.sync.tasks.task import Step, Task

log = logging.getLogger(__name__)

# In the order in which they run. The jobs' waits rest on the records, which come before them.
TASKS: Sequence[Task[Any]] = (
    cooldowns.TASK,
    capacity_requests.TASK,
    placement_policies.TASK,
    notices.TASK,
    notices.REQUEUE_FLAGS,
    records.USAGE,
    records.LEDGER,
    trials.STOPS,
    trials.TASK,
    held_jobs.TASK,
    unconfigured.TASK,
    former_vms.TASK,
    spend.SHARES,
    waiting_jobs.TASK,
    rollouts.TASK,
    warm.TASK,
    lifetimes.RESERVATIONS,
    lifetimes.TIME_LIMITS,
    lifetimes.WARNINGS,
    maintenance.TASK,
    faulty_hosts.REASONS,
    faulty_hosts.TASK,
    topology.TASK,
    node_places.TASK,
    instance_ids.TASK,
    spend.PRICES,
)

# Keys of notes: when a pass last ran, and when one last ran without a problem.
LAST_PASS = "last_pass"
LAST_GOOD_PASS = "last_good_pass"
_PASS_MEMORY = "hindsight"


@dataclass
class Pass:
    snapshot: Snapshot
    # Every decision but those to do nothing.
    decisions: list[Decision] = field(default_factory=list)
    # By the tasks' JSON keys, what they did, or in a dry run would do.
    steps: dict[str, list[Step[Any]]] = field(default_factory=dict)


def recall(site: Site) -> PassMemory:
    return site.state.notes.read(_PASS_MEMORY, PassMemory) or PassMemory()


def sync(site: Site, snapshot: Snapshot) -> Pass:
    """Make Slurm and the cloud agree. Whatever fails is left in `site.problems`."""
    state, config = site.state, site.config
    past = recall(site)
    snapshot.last_pass = state.notes.get(LAST_PASS)
    _note_gaps(site, snapshot)
    decisions = [] if snapshot.slurm_error else decide(config, snapshot, past)
    allowed = safeguards.capped(config.max_deletions_per_sync, decisions, snapshot.last_pass)
    result = Pass(snapshot, safeguards.confirmed(site, snapshot, past, allowed))
    if not site.dry_run:
        _act(site, snapshot, result.decisions)
    for task in TASKS:
        result.steps.setdefault(task.json_key, []).extend(run_task(site, snapshot, task))
    if not snapshot.slurm_error:
        _remember(site, snapshot, memory_after(decisions, past, snapshot.now), past)
    state.notes.put(LAST_PASS, snapshot.now)
    if not site.problems:
        state.notes.put(LAST_GOOD_PASS, clock.now())
    if not site.dry_run:
        with site.best_effort("keep a copy of the database"):
            backup.save_if_due(state)
    backup.repair(state)
    return result


def run_task(site: Site, snapshot: Snapshot, task: Task[Any]) -> list[Step[Any]]:
    """Return the steps to report."""
    if task.needs_slurm and snapshot.slurm_error:
        return []
    with site.best_effort(task.purpose):
        steps = task.plan(site, snapshot)
        acts = steps and (task.writes_only_database or not site.dry_run)
        done = task.apply(site, snapshot, steps) if acts else None
        return [step for step in (steps if done is None else done) if step.sentence]
    return []


def run_alone(site: Site, task: Task[Any]) -> Snapshot:
    """Run one task now, for a command that should not have to wait for the next pass."""
    snapshot = observe(site)
    _note_gaps(site, snapshot)
    run_task(site, snapshot, task)
    return snapshot


def _note_gaps(site: Site, snapshot: Snapshot) -> None:
    if site.config_error:
        site.problems.append(site.config_error)
    if snapshot.slurm_error:
        site.state.notes.put(boot_failures.SLURM_SILENT, snapshot.now)
    gaps = [f"Slurm, so nothing is changed: {snapshot.slurm_error}"] if snapshot.slurm_error else []
    gaps += [f"all of {region}: {why}" for region, why in snapshot.unreachable.items()]
    for gap in (*gaps, *snapshot.gaps):
        site.problems.append(f"Could not read {gap}")
        log.error("%s", site.problems[-1])


def _act(site: Site, snapshot: Snapshot, decisions: Sequence[Decision]) -> None:
    with site.best_effort("note the VMs that have failed"):
        launching = snapshot.launching or ()
        seen = (
            (vm, node)
            for vm in snapshot.all_instances()
            if vm.name not in launching and (node := snapshot.nodes.get(vm.name))
        )
        boot_failures.note_failures(site, seen, snapshot.gpu_failures)
    apply(site, snapshot, [d for d in decisions if d.rule.action is not Action.WAIT])
    waiting = (d for d in decisions if d.rule.action is Action.WAIT)
    for rule, names in map_reduce(waiting, lambda d: d.rule, lambda d: d.facts.name).items():
        log.info("%s: %s", hostlist.fold(names), describe(rule))


def _remember(site: Site, snapshot: Snapshot, now: PassMemory, past: PassMemory) -> None:
    if now != past:
        site.state.notes.put(_PASS_MEMORY, asdict(now))
    if not snapshot.unreachable and not site.dry_run:
        site.state.attempts.finish(attempt.request_id for attempt in snapshot.ended_attempts)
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
