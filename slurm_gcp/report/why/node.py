"""The verdict on one node."""

from collections.abc import Sequence

from more_itertools import first, last

from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.history import Event
from slurm_gcp.model.text import clock_time, duration, vm_kind
from slurm_gcp.policy import faulty_hosts, ownership
from slurm_gcp.report.why import causes
from slurm_gcp.report.why.evidence import Evidence
from slurm_gcp.report.why.verdict import ACCIDENTS, Verdict, after, because
from slurm_gcp.sync.decide import Decision
from slurm_gcp.sync.rules import Action

_SYNC_LIFTS_IT = "Sync puts it back in service."
_NEXT = {
    **dict.fromkeys(
        (Cause.DRAIN, Cause.PAUSE, Cause.STOPPED), "It stays so until an administrator acts."
    ),
    Cause.HOLD: "It returns when the hold ends.",
    Cause.REPLACEMENT: "It returns when its jobs have ended and its old VM is gone.",
    Cause.WINDOW: "It returns when the window is open.",
}


def of_node(evidence: Evidence, node: Node, events: Sequence[Event]) -> Verdict:
    name, decision = node.name, first(evidence.decisions([node.name]), None)
    vm = decision and decision.facts.vm
    mark = causes.from_node(node)
    cooldown = next((cooldown for cooldown in evidence.cooldowns if name in cooldown.nodes), None)
    if loss := evidence.loss([name]):
        then = "resumes it again" if loss.cause == Cause.RESUME_DIED else "powers it down"
        return because(f"{name} is stuck", loss, f"The next sync {then}.")
    if decision and faulty_hosts.keeps_vm(decision.facts.host_report):
        sentence = f"{name} takes no new jobs, because {decision.rule.reason}."
        then = "Its VM is replaced when the report is done, and it returns by itself."
        return Verdict("faulty_host", sentence, node.reason, then)
    if mark and mark.cause in _NEXT:
        verdict = because(f"{name} takes no new jobs", mark, _NEXT[mark.cause])
        if vm and (until := ownership.held_until(vm, evidence.now)):
            verdict = verdict._replace(next="The hold on its VM ends", due=until)
        return verdict._replace(advice=verdict.advice.replace("=NODE", f"={name}"))
    if cooldown and not (node.up or node.booting):
        verdict = because(
            f"{name} is in a cooldown", evidence.behind(cooldown), "It takes jobs again"
        )
        return verdict._replace(due=cooldown.until)
    if mark:
        last_life = causes.unresolved(events)
        known = last_life if last_life and last_life.cause == mark.cause else mark
        return because(f"{name} is down", known, _SYNC_LIFTS_IT)
    if decision and not (decision.rule.action.routine or decision.rule.action is Action.POWER_UP):
        return _mismatch(decision)
    if node.off or node.going_down or node.told_to_go:
        return _off(evidence, node, events)
    if not node.up:
        return _booting(evidence, name, decision, events)
    doing = "has a job" if node.busy else "is idle"
    notes = ["Slurm gets no answer from it."] if "not_responding" in node.state else []
    if end := evidence.vm_ends.get(name):
        notes.append(f"Its VM ends at {clock_time(end)}.")
    return Verdict("running", f"{name} is up and {doing}{_on(evidence, vm)}.", " ".join(notes))


def of_unknown_node(name: str, events: Sequence[Event], *, slurm_answers: bool) -> Verdict:
    start = f"Slurm has no node {name}" if slurm_answers else f"Slurm cannot be asked about {name}"
    if trouble := causes.unresolved(events):
        return after(start, trouble)
    advice = "If it should have, see `slurm-gcp conf` and `slurm-gcp doctor`."
    return Verdict("unknown", f"{start}.", advice=advice if slurm_answers else "")


def _on(evidence: Evidence, vm: Instance | None) -> str:
    if vm is None:
        return ""
    kind = vm_kind(vm.machine_type, vm.model)
    return f" ({kind} in {vm.zone}, created {duration(evidence.now - vm.created)} ago)"


def _mismatch(decision: Decision) -> Verdict:
    facts, rule = decision
    sentence = f"Slurm and the cloud disagree about {facts.name}: {rule.reason}."
    waits = rule.action is Action.WAIT
    then = "Sync leaves it alone for now." if waits else "The next sync repairs that."
    return Verdict("mismatch", sentence, next=then, advice="`slurm-gcp sync --dry-run` shows more.")


def _off(evidence: Evidence, node: Node, events: Sequence[Event]) -> Verdict:
    start = f"{node.name} is {'powered' if node.off else 'powering'} down"
    then = (
        f"{'Slurm' if node.off else 'After SuspendTimeout, Slurm'} powers it up when it is needed."
    )
    trouble = causes.unresolved(events)
    # The reason that took it down is fresh while it goes down, and may be very old after that.
    if not evidence.site and not node.off and node.reason:
        trouble = causes.from_text(node.reason)
    if not trouble:
        return Verdict("off", f"{start}, and nothing is wrong with it.", next=then)
    advice = trouble.advice if trouble.cause in ACCIDENTS else ""
    return after(start, trouble)._replace(next=then, advice=advice)


def _booting(
    evidence: Evidence, name: str, decision: Decision | None, events: Sequence[Event]
) -> Verdict:
    if queued := evidence.flex_request([name]):
        sentence = f"{name} is waiting in Compute Engine's flex-start queue."
        return Verdict("flex_start", sentence, queued, "It boots when the cloud fills the request.")
    vm = decision and decision.facts.vm
    doing = "waiting for its VM to be created" if decision and not vm else "booting"
    asked = last((event.time for event in events if event.kind == "resume"), None)
    due = evidence.boot_deadline(name, asked) if asked else None
    return Verdict(
        "booting",
        f"{name} is {doing}{_on(evidence, vm)}.",
        next=f"Unless it registers, Slurm gives up on it{'' if due else ' at ResumeTimeout.'}",
        due=due,
        earlier=causes.latest(events),
    )
