"""Carrying out the table's decisions. One that fails never skips the rest."""

import logging
from collections.abc import Sequence

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.slurm_texts import BYGONE, RESUME_TIMEOUT
from slurm_gcp.nodes import boot_failures
from slurm_gcp.nodes.requeue import requeue_other_parts, restart
from slurm_gcp.provision import vms
from slurm_gcp.site import Site
from slurm_gcp.sync.decide import Decision
from slurm_gcp.sync.rules import Action, Rule
from slurm_gcp.sync.snapshot import Snapshot

log = logging.getLogger(__name__)

_PLAIN_STATES = {
    Action.RELAUNCH: "POWER_UP",
    Action.POWER_UP: "POWER_UP",
    Action.RESTORE: "RESUME",
    Action.UNDRAIN: "UNDRAIN",
}


def apply(site: Site, snapshot: Snapshot, decisions: Sequence[Decision]) -> None:
    """Act on Slurm first, since a job may be waiting, and a delete may be slow."""
    requeued: dict[int, Job] = {}
    by_rule = map_reduce(decisions, lambda each: each.rule)
    for rule, some in by_rule.items():
        if rule.action is not Action.DELETE:
            with site.best_effort(f"{rule.action.value.replace('_', ' ')} nodes ({rule.reason})"):
                requeued |= {job.id: job for job in _in_slurm(site, snapshot, rule, some)}
    with site.best_effort("see the jobs back into the queue"):
        restart(site, requeued.values(), dict.fromkeys(requeued, clock.now()))
    for rule, some in by_rule.items():
        if rule.action is Action.DELETE:
            with site.best_effort(f"delete VMs ({rule.reason})"):
                _delete(site, rule, some)


def _in_slurm(site: Site, snapshot: Snapshot, rule: Rule, some: Sequence[Decision]) -> list[Job]:
    """Change the nodes' state, and return the jobs that this requeues."""
    slurm, action, names = site.slurm, rule.action, [each.facts.name for each in some]
    wanted = set(names)
    jobs = [job for job in snapshot.jobs if job.holds_nodes and not wanted.isdisjoint(job.nodes)]
    reason = slurm_texts.marked_as_ours(rule.reason)
    if action in _PLAIN_STATES:
        # Slurm 24.11 adds its own reason to an old one, which must not be an administrator's.
        slurm.set_state(names, _PLAIN_STATES[action], reason if action is Action.POWER_UP else None)
    elif action is Action.DRAIN:
        for mark, marked in map_reduce(
            some, lambda e: e.facts.mark, lambda e: e.facts.name
        ).items():
            slurm.set_state(marked, "DRAIN", mark)
    elif action is Action.REFRESH:
        for words, idle in _by_reason(some).items():
            slurm.set_state(idle, "IDLE", BYGONE + words)
    elif action is Action.RETIRE:
        slurm.set_state(names, "POWER_DOWN_ASAP", reason)
    else:
        _end_jobs(site, rule, some, jobs)
    detail: Json = {"cause": rule.cause, "reason": rule.reason} if rule.cause else {}
    level = logging.WARNING if action.destructive else logging.INFO
    site.record(action.value, names, describe(rule), jobs, level=level, **detail)
    # A launch that keeps dying must not come round again at once.
    return jobs if action in (Action.TAKE_DOWN, Action.FAIL_BOOT, Action.END_JOBS) else []


def _end_jobs(site: Site, rule: Rule, some: Sequence[Decision], jobs: Sequence[Job]) -> None:
    slurm, reason = site.slurm, slurm_texts.marked_as_ours(rule.reason)
    names = [each.facts.name for each in some]
    if rule.action is Action.FAIL_BOOT:
        for words, failed in map_reduce(some, lambda each: each.facts.node.reason).items():
            instances = [each.facts.vm for each in failed if each.facts.vm]
            with site.best_effort("note a boot failure"):
                boot_failures.note_failures(
                    site, instances, ": ".join(filter(None, (rule.reason, words)))
                )
    with site.best_effort("tell the jobs"):
        slurm.set_admin_comment(jobs, slurm_texts.LOST_A_NODE + rule.reason)
    if rule.action is Action.END_JOBS:
        for words, marked in _by_reason(some).items():
            slurm.set_state(marked, "DOWN", words or reason)
    else:
        if rule.action is Action.TAKE_DOWN:
            # Otherwise the job would wait in COMPLETING for a slurmd that is gone.
            with site.best_effort("mark the nodes down"):
                slurm.set_state(names, "DOWN", reason)
        slurm.set_state(names, "POWER_DOWN_FORCE", reason)
    requeue_other_parts(site, jobs)


def _by_reason(some: Sequence[Decision]) -> dict[str, list[str]]:
    return map_reduce(some, lambda each: each.facts.node.reason, lambda each: each.facts.name)


def _delete(site: Site, rule: Rule, some: Sequence[Decision]) -> None:
    targets = [each.target for each in some if each.target]
    if late := [each.target for each in some if each.target and each.facts.node.timed_out]:
        with site.best_effort("note a boot failure"):
            boot_failures.note_failures(site, late, RESUME_TIMEOUT)
    # Slurm may still know a node that the configuration does not, and must give it no more jobs.
    nodes = (each.facts.node for each in some if not each.facts.configured)
    listening = [e.name for e in nodes if e.name and e.up and not e.marked_by_administrator]
    site.slurm.set_state(listening, "POWER_DOWN_ASAP", slurm_texts.marked_as_ours(rule.reason))
    errors = vms.delete(site, targets)
    deleted = [each for each in targets if each.id not in errors]
    site.state.counters.add("orphans_deleted", len(deleted))
    vms.record_deleted(site, deleted, describe(rule))
    failed = (each for each in targets if each.id in errors)
    for words, names in map_reduce(failed, lambda e: str(errors[e.id]), lambda e: e.name).items():
        site.record("delete_failed", names, f"not deleted: {words}", level=logging.ERROR)
        site.problems.append(f"Could not delete {len(names)} of the VMs: {words}")


_WORDS = {
    Action.NONE: "nothing to do",
    Action.WAIT: "left alone",
    Action.DELETE: "deleting its VM",
    Action.TAKE_DOWN: "taken down, and its jobs requeued",
    Action.FAIL_BOOT: "powered down",
    Action.END_JOBS: "its jobs requeued",
    Action.RELAUNCH: "resumed again",
    Action.RELEASE: "given back to Slurm",
    Action.RETIRE: "to power down when idle",
    Action.RESTORE: "back in service",
    Action.DRAIN: "drained",
    Action.UNDRAIN: "back in scheduling",
    Action.REFRESH: "back in the backfill scheduler's view",
    Action.POWER_UP: "powered up",
}


def describe(rule: Rule) -> str:
    return f"{_WORDS[rule.action]}: {rule.reason}"
