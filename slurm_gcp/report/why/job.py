"""The verdict on one job, one array task, or one component of a heterogeneous job."""

from collections.abc import Sequence

from more_itertools import last

from slurm_gcp.model import slurm_texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.history import Event
from slurm_gcp.model.text import clock_time, counted, duration
from slurm_gcp.report.why import causes
from slurm_gcp.report.why.evidence import Evidence
from slurm_gcp.report.why.pending import pending
from slurm_gcp.report.why.verdict import Explanation, Verdict, after, because
from slurm_gcp.slurm import hostlist

# A resume that Slurm has started shows itself well within this.
_LONGEST_TO_CLAIM = 20
# After these, the same job would fail again.
_NEED_AN_ADMINISTRATOR = (Cause.INVALID, Cause.PERMISSION, Cause.CONFLICT, Cause.BUDGET)


def of_job(evidence: Evidence, job: Job, events: Sequence[Event]) -> Verdict:
    comment = slurm_texts.our_text(job.admin_comment)
    if job.state in ("PENDING", "REQUEUED"):
        verdict = pending(evidence, job, events)
    elif job.holds_nodes:
        verdict = _placed(evidence, job, events, comment)
    else:
        verdict = _ended(job, events, comment)
    earlier = causes.latest(events)
    return verdict._replace(earlier=earlier if earlier and earlier.cause != verdict.cause else None)


def of_forgotten_job(name: str, events: Sequence[Event], *, slurm_answers: bool) -> Verdict:
    start = (
        f"Job {name} has left Slurm's queue"
        if slurm_answers
        else f"Slurm cannot be asked about job {name}"
    )
    if trouble := causes.unresolved(events):
        return after(start, trouble, "the last launch for it")
    had_vms = any(event.kind in ("created", "registered", "deleted") for event in events)
    rest = "its last launch gave it VMs" if had_vms else "no VM was created for it"
    cause = "ended" if slurm_answers else "unknown"
    advice = f"`sacct -j {name}` says how it ended, if accounting is on." if slurm_answers else ""
    return Verdict(cause, f"{start}; {rest}.", advice=advice, earlier=causes.latest(events))


def _where(nodes: Sequence[str]) -> str:
    hosts = hostlist.fold(nodes)
    return hosts if len(hosts) <= 60 else counted(len(nodes), "node")


def _placed(evidence: Evidence, job: Job, events: Sequence[Event], comment: str) -> Verdict:
    if trouble := evidence.loss(job.nodes):
        fate = "requeues the job" if job.requeueable else "ends the job, which cannot be requeued"
        then = "starts the launch again" if trouble.cause == Cause.RESUME_DIED else fate
        return because(f"Job {job.handle} is stuck", trouble, f"The next sync {then}.")
    if job.state == "CONFIGURING":
        return _configuring(evidence, job, events, comment)
    nodes = evidence.inventory.nodes
    silent = [name for name in job.nodes if name in nodes and "not_responding" in nodes[name].state]
    return Verdict(
        "running",
        f"Job {job.handle} is {job.state.lower()} on {_where(job.nodes)}.",
        f"Slurm gets no answer from {_where(silent)}." if silent else "",
    )


def _configuring(evidence: Evidence, job: Job, events: Sequence[Event], comment: str) -> Verdict:
    start, nodes = f"Job {job.handle} is waiting", evidence.inventory.nodes
    absent = [name for name in job.nodes if name in nodes and not nodes[name].up]
    if not absent:
        sentence = f"{start} for Slurm to start it; its nodes are up."
        return Verdict("booting", sentence, next="Slurm looks every 30 seconds.")
    if queued := evidence.flex_request(absent, comment):
        sentence = f"{start} in Compute Engine's flex-start queue."
        then = "It starts when the cloud fills the request, which may take hours."
        return Verdict(
            "flex_start", sentence, queued, then, advice="Cancelling the job cancels it."
        )
    cases = [decision.facts for decision in evidence.decisions(absent)]
    creating = any(facts.launching for facts in cases)
    _, delayed, until = comment.rpartition(f" {slurm_texts.TRYING_UNTIL} ")
    delay = causes.from_text(comment) if delayed else None
    if delay and (creating or not cases):
        then = f"It cannot be requeued, so the launch is tried again until {until}"
        return because(start, delay, then)
    waited = evidence.now - (job.started or evidence.now)
    bare = [
        facts.name
        for facts in cases
        if facts.vm is None and not (facts.launching or facts.vm_unknown)
    ]
    if bare and waited > _LONGEST_TO_CLAIM:
        trouble = Explanation(
            Cause.RESUME_DIED, f"{_where(bare)}: there is no VM, and no resume is running"
        )
        return because(f"Job {job.handle} is stuck", trouble, "Sync starts the launch again.")
    what = "the VMs of {} to be created" if creating or bare else "{} to boot"
    # A relaunch starts Slurm's clock afresh.
    relaunch = last((event.time for event in events if event.kind == "relaunch"), 0)
    due = evidence.boot_deadline(absent[0], max(relaunch, job.started or evidence.now))
    fate = "requeues" if job.requeueable else "ends"
    return Verdict(
        "booting",
        f"{start} for {what.format(_where(absent))}, {duration(waited)} so far.",
        next=f"It starts when they are up, or Slurm {fate} it{'' if due else ' at ResumeTimeout.'}",
        due=due,
    )


def _ended(job: Job, events: Sequence[Event], comment: str) -> Verdict:
    # After a failed launch it may have run on nodes that were up, which leaves no event.
    had_nodes = job.nodes and not (job.restarts and job.started == job.ends)
    since = job.started if had_nodes and job.started else 0
    trouble = causes.unresolved([event for event in events if event.time >= since])
    if not had_nodes or job.state in ("NODE_FAIL", "BOOT_FAIL"):
        trouble = trouble or causes.from_text(comment)
    if job.state == "COMPLETING":
        if trouble:
            then = "It is requeued in a moment." if job.requeueable else "It ends."
            return because(f"Job {job.handle} is giving up its nodes", trouble, then)
        return Verdict("ended", f"Job {job.handle} is giving up its nodes.")
    start = f"Job {job.handle} ended as {job.state}"
    if trouble and job.state in ("NODE_FAIL", "BOOT_FAIL"):
        verdict = because(start, trouble, "")
        if trouble.never_fits or trouble.cause in _NEED_AN_ADMINISTRATOR:
            return verdict
        return verdict._replace(
            advice="Submit it again. A batch job with --requeue would have waited."
        )
    when = f" at {clock_time(job.ends)}" if job.ends else ""
    if trouble and job.state in ("CANCELLED", "DEADLINE"):
        return after(start + when, trouble)
    return Verdict("ended", f"{start}{when}.")
