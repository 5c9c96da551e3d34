"""What stands between a decision and its action: a cap on deletions, and a second look."""

import random

from slurm_gcp.site import Site
from slurm_gcp.sync.decide import Decision, PassMemory, decide
from slurm_gcp.sync.observe import look_again
from slurm_gcp.sync.rules import Action, Rule, always
from slurm_gcp.sync.snapshot import Snapshot

_OVER_THE_CAP = Rule(always, Action.WAIT, "max_deletions_per_sync has been reached")
_CHANGED = Rule(always, Action.WAIT, "a second look did not confirm the first")


def capped(most: int, decisions: list[Decision], seed: float | None) -> list[Decision]:
    deletions = [decision for decision in decisions if decision.rule.action is Action.DELETE]
    others = [
        decision
        for decision in decisions
        if decision.rule.action not in (Action.DELETE, Action.NONE)
    ]
    # VMs whose delete keeps failing must not use up the allowance on every pass.
    if len(deletions) > most:
        deletions.sort(key=lambda decision: decision.facts.name)
        random.Random(seed or 0).shuffle(deletions)
        deletions.sort(key=lambda decision: bool(decision.target and decision.target.stopped))
    return [
        *others,
        *deletions[:most],
        *(Decision(decision.facts, _OVER_THE_CAP) for decision in deletions[most:]),
    ]


def confirmed(
    site: Site, snapshot: Snapshot, past: PassMemory, decisions: list[Decision]
) -> list[Decision]:
    """Read again what a destructive step rests on, and keep the step only if it still follows."""
    names = {decision.facts.name for decision in decisions if decision.rule.action.destructive}
    again: dict[str, Decision] = {}
    if names:
        with site.best_effort("look again before acting"):
            fresh = look_again(site, snapshot, names)
            again = {
                decision.facts.name: decision
                for decision in decide(site.config, fresh, past, names)
            }
            snapshot.jobs = fresh.jobs

    def judged(first: Decision) -> Decision:
        second = again.get(first.facts.name)
        if second is None or second.rule.action is not first.rule.action:
            return Decision(first.facts, _CHANGED)
        same_vm = second.target is None or (first.target and first.target.id == second.target.id)
        return second if same_vm else Decision(first.facts, _CHANGED)

    return [
        judged(decision) if decision.facts.name in names else decision for decision in decisions
    ]
