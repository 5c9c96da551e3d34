"""Carrying out the table's decisions. One that fails never skips the rest."""

import logging
from collections.abc import Collection, Sequence

from more_itertools import map_reduce

from slurm_gcp import clock
from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job, JobsByNode
from slurm_gcp.nodes import requeue, service
from slurm_gcp.nodes.take_down import take_down
from slurm_gcp.policy.deletion import Purpose
from slurm_gcp.policy.take_down import Target, VmState
from slurm_gcp.provision import delete
from slurm_gcp.site import Site
from slurm_gcp.sync.decide import Decision
from slurm_gcp.sync.rules import FAULTY, VM_IS_GONE, Action, NodeFacts, Rule
from slurm_gcp.sync.snapshot import Snapshot

_TAKING_DOWN = (Action.TAKE_DOWN, Action.FAIL_BOOT, Action.END_JOBS, Action.RELEASE)


def apply(site: Site, snapshot: Snapshot, decisions: Sequence[Decision]) -> None:
    """Act on Slurm first, since a job may be waiting, and a delete may be slow."""
    with site.best_effort("take nodes down"):
        _take_down(site, [d for d in decisions if d.rule.action in _TAKING_DOWN])
    jobs = JobsByNode(job for job in snapshot.jobs if decisions and job.holds_nodes)
    by_rule = map_reduce(decisions, lambda decision: decision.rule)
    for rule, some in by_rule.items():
        if rule.action not in (*_TAKING_DOWN, Action.DELETE):
            with site.best_effort(f"{rule.action.value.replace('_', ' ')} nodes ({rule.reason})"):
                changed = _change_state(site, rule, some)
                _record(site, rule, changed, jobs.on(changed))
    for rule, some in by_rule.items():
        if rule.action is Action.DELETE:
            with site.best_effort(f"delete VMs ({rule.reason})"):
                _delete(site, rule, some)


def _take_down(site: Site, decisions: Sequence[Decision]) -> None:
    rules = {facts.name: rule for facts, rule in decisions}
    targets = {
        facts.name: Target(
            _vm_state(facts),
            slurm_texts.marked_as_ours(rule.reason),
            facts.node,
        )
        for facts, rule in decisions
    }

    def rule_of(job: Job) -> Rule:
        """The other parts of a heterogeneous job are on none of the nodes."""
        return next((rules[node] for node in job.nodes if node in rules), decisions[0].rule)

    taken = take_down(site, targets, lambda job: slurm_texts.LOST_A_NODE + rule_of(job).reason)
    for rule, names in map_reduce(taken.nodes, rules.__getitem__).items():
        _record(site, rule, names, [job for job in taken.jobs if rule_of(job) is rule])
    # A launch that keeps dying must not come round again at once.
    at_once = (job.id for job in taken.jobs if rule_of(job).action is not Action.RELEASE)
    requeue.restart(site, taken.jobs, dict.fromkeys(at_once, clock.now()))


def _vm_state(facts: NodeFacts) -> VmState:
    if facts.lost:
        return VmState.LOST
    return VmState.NOT_MADE if facts.failed_gpu_check else VmState.UNWANTED


def _change_state(site: Site, rule: Rule, some: Sequence[Decision]) -> list[str]:
    """Return the nodes that were changed."""
    action, names = rule.action, [facts.name for facts, _ in some]
    reason = slurm_texts.marked_as_ours(rule.reason)
    if action in (Action.RESTORE, Action.UNDRAIN):
        gone = rule is VM_IS_GONE
        return service.restore(site, [facts.node for facts, _ in some], vms_are_gone=gone)
    if action is Action.DRAIN:
        by_mark = map_reduce(some, lambda d: d.facts.mark or reason, lambda d: d.facts.name)
        return [
            name for mark, alike in by_mark.items() for name in service.drain(site, alike, mark)
        ]
    if action is Action.REFRESH:
        return service.mark_failure_as_over(site, names)
    if rule is FAULTY:
        by_fault = map_reduce(some, lambda d: d.facts.node.fault, lambda d: d.facts.name)
        return [
            name
            for fault, alike in by_fault.items()
            for name in service.power_down_when_idle(site, alike, f"{reason}: {fault}")
        ]
    if action is Action.RETIRE:
        return service.power_down_when_idle(site, names, reason)
    if action is Action.POWER_UP:
        # Slurm 24.11 adds its own reason to an old one, which must not be an administrator's.
        return service.power_up(site, names, reason)
    return service.resume_again(site, names)


def _delete(site: Site, rule: Rule, some: Sequence[Decision]) -> None:
    # Slurm may still know a node that the configuration does not, and must give it no more jobs.
    listening = [f.name for f, _ in some if not f.configured and f.node.name and f.node.up]
    service.power_down_when_idle(site, listening, slurm_texts.marked_as_ours(rule.reason))
    by_purpose = map_reduce(
        some,
        lambda d: Purpose.ORPHAN if d.target is d.facts.vm else Purpose.DUPLICATE,
        lambda d: d.target,
    )
    for purpose, targets in by_purpose.items():
        result = delete.delete(site, [vm for vm in targets if vm], purpose)
        site.state.counters.add("orphans_deleted", len(result.deleted))
        delete.record(site, result, describe(rule))
        for why, names in map_reduce(result.failures, result.failures.__getitem__).items():
            site.problems.append(f"Could not delete {len(names)} of the VMs: {why}")


def _record(site: Site, rule: Rule, names: Collection[str], jobs: Sequence[Job]) -> None:
    detail: Json = {"cause": rule.cause, "reason": rule.reason} if rule.cause else {}
    level = logging.WARNING if rule.action.destructive else logging.INFO
    site.record(rule.action.value, names, describe(rule), jobs, level=level, **detail)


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
    Action.REFRESH: "set to IDLE, so that Slurm gives it jobs again",
    Action.POWER_UP: "powered up",
}


def describe(rule: Rule) -> str:
    return f"{_WORDS[rule.action]}: {rule.reason}"
