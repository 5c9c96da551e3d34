"""The story of one job or node: the verdict, and the history behind it."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from more_itertools import last, map_reduce
from msgspec import structs

from slurm_gcp.config.names import nodeset_of, short_name
from slurm_gcp.limits import accounts
from slurm_gcp.model.cloud import Json
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.errors import SlurmError, SlurmGcpError, UsageError
from slurm_gcp.model.history import Event
from slurm_gcp.model.text import one_line
from slurm_gcp.report.counts import limit_use
from slurm_gcp.report.why import job as why_job
from slurm_gcp.report.why import node as why_node
from slurm_gcp.report.why.evidence import Evidence
from slurm_gcp.report.why.obstacles import obstacles
from slurm_gcp.report.why.verdict import Verdict
from slurm_gcp.slurm import accounting, hostlist
from slurm_gcp.slurm.controller import Slurm
from slurm_gcp.state.events import MAX_AGE
from slurm_gcp.sync import outdated

# 7, 7_3, 7+1, a step of one of these, or 7_[4-9] as squeue shows an array's waiting tasks.
_JOB = re.compile(r"0*([1-9]\d{0,8}(?:[_+]\d{1,9})?)(?:_\[.*|\.\w+)?", re.ASCII)
_NODE = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_CONSOLE_LINES = 12
_WAITING = ("PENDING", "REQUEUED", "CONFIGURING")
# Seconds that may lie between Slurm's requeue of a job and our record of the failed boot.
_SAME_FAILURE = 30
# Of an array's tasks, the ones that have a problem are the answer. These have none.
_CALM = ("slurm", "booting", "running", "ended")


def why(evidence: Evidence, subject: str) -> Json:
    if job := _JOB.fullmatch(subject):
        return _job(evidence, job[1])
    if _NODE.fullmatch(subject):
        return _node(evidence, subject)
    raise UsageError(
        f"{one_line(subject, 60)!r} is neither a job id (7, 7_3, 7+1) nor the name of one node."
    )


def why_waiting(evidence: Evidence, user: str) -> Json:
    """Give the verdict on each of a user's jobs that has yet to start."""
    jobs = evidence.slurm.job_records(job for job in evidence.slurm.jobs() if job.user == user)
    own = [job for job in jobs if job.state in _WAITING]
    evidence.expect_many_jobs = len(own) > 1
    verdicts = [
        _answer(evidence, "job", job.handle, why_job.of_job(evidence, job, _history(evidence, job)))
        | {"state": job.state}
        for job in sorted(own, key=lambda job: _numbers(job.handle))
    ]
    return {
        "user": user,
        "jobs": verdicts,
        "slurm_only": not evidence.site,
        "unread": evidence.gaps,
    }


def _job(evidence: Evidence, name: str) -> Json:
    site, failure = evidence.site, None
    try:
        jobs = _jobs(evidence.slurm, name)
    except SlurmError as error:
        jobs, failure = [], error
    events = site.state.events.of_job(name) if site else []
    if not jobs and not failure:
        jobs = _finished(evidence, name)
    if not jobs:
        _require_history(evidence, f"job {name}", events, failure)
        verdict = why_job.of_forgotten_job(name, events, slurm_answers=not failure)
        return _report(evidence, "job", name, verdict, events)
    if len(jobs) == 1 and (not jobs[0].array_id or jobs[0].handle == name):
        events = _history(evidence, jobs[0])
    judged = [(job, why_job.of_job(evidence, job, _history(evidence, job))) for job in jobs]
    judged.sort(
        key=lambda pair: (
            _CALM.index(pair[1].cause) if pair[1].cause in _CALM else -1,
            -pair[0].restarts,
        )
    )
    job, verdict = judged[0]
    report = _report(evidence, "job", name, verdict, events or _history(evidence, job))
    report["state"] = job.state
    if len(jobs) > 1:
        parts = map_reduce(
            judged, lambda pair: (pair[0].state, pair[1].cause), lambda pair: pair[0].handle
        )
        report["parts"] = [
            {"jobs": sorted(handles, key=_numbers), "state": state, "cause": cause}
            for (state, cause), handles in parts.items()
        ]
        report["parts"].sort(key=lambda part: _numbers(part["jobs"][0]))
    if evidence.configured and job.state == "PENDING":
        if site:
            scopes = [accounts.scope(site, name, job.account) for name in job.partition.split(",")]
            report["limits"] = [use._asdict() for use in limit_use(site, scopes)]
        try:
            report["obstacles"] = obstacles(evidence.configured, job)
        except SlurmGcpError as error:
            evidence.gaps.append(f"What the job needs cannot be read: {error}")
    return report


def _finished(evidence: Evidence, name: str) -> list[Job]:
    try:
        jobs = accounting.finished_jobs(evidence.slurm, name)
    except SlurmError as error:
        evidence.gaps.append(f"Slurm's accounting cannot be read: {error}")
        return []
    # slurmdbd may not have heard of the end yet.
    return [job for job in jobs if job.ends]


def _numbers(handle: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", handle)]


def _jobs(slurm: Slurm, name: str) -> list[Job]:
    """Return a job's parts. The tasks of an array that have never started are one part."""
    jobs = slurm.jobs(states="all", ids=[name])
    # squeue answers 7+1 with every component, and they do wait for one another.
    if "+" in name and all(job.handle != name for job in jobs):
        return []
    parts = [
        structs.replace(same[0], handle=hostlist.fold(task.handle for task in same))
        if same[1:]
        else same[0]
        for same in map_reduce(jobs, lambda job: job.id).values()
    ]
    return sorted(parts, key=lambda job: (job.handle != name, _numbers(job.handle)))


def _history(evidence: Evidence, job: Job) -> list[Event]:
    if evidence.site is None:
        return []
    events = evidence.site.state.events.of_job(job.handle)
    # Ids come round again. A requeue resets the time of submission, but so far there was none.
    since = job.submitted if job.submitted and not job.restarts else 0
    events = [event for event in events if event.time >= since]
    shared = [event for event in _shared_failures(evidence, job, events) if event not in events]
    return sorted([*events, *shared], key=lambda event: event.time) if shared else events


def _shared_failures(evidence: Evidence, job: Job, events: Sequence[Event]) -> list[Event]:
    """A failed boot is recorded for one job, but requeues every job that waited for the node."""
    if not (job.restarts and job.submitted):
        return []
    requeued = job.submitted
    launch = last(
        (event for event in events if event.kind == "resume" and event.time <= requeued + 1), None
    )
    if launch is None:
        return []
    nodes = set(hostlist.expand(launch.nodes))
    return [
        event
        for event in evidence.boot_failures(launch.nodeset)
        if abs(event.time - requeued) <= _SAME_FAILURE
        and event.time >= launch.time
        and not nodes.isdisjoint(hostlist.expand(event.nodes))
    ]


def _node(evidence: Evidence, host: str) -> Json:
    site, name, failure = evidence.site, short_name(host), None
    try:
        nodes = evidence.inventory.nodes
        node = nodes.get(host) or nodes.get(name)
    except SlurmError as error:
        node, failure = None, error

    @cache
    def concerns(hosts: str) -> bool:
        return bool(hosts) and name in hostlist.expand(hosts)

    nodeset = site.nodeset_name(name) if site else ""
    history = site.state.events.of_nodeset(nodeset) if site and nodeset else []
    events = [event for event in history if concerns(event.nodes)]
    if node is None:
        if failure or not (site and nodeset_of(site.config, name)):
            _require_history(evidence, f"node {name}", events, failure)
        verdict = why_node.of_unknown_node(name, events, slurm_answers=not failure)
    elif "cloud" not in node.state and not (site and nodeset_of(site.config, name)) and not events:
        state = "+".join(sorted(node.state))
        sentence = f"{node.name} is not a cloud node, so slurm-gcp leaves it alone; it is {state}."
        verdict = Verdict("not_ours", sentence, node.reason if node.out_of_service else "")
    else:
        verdict = why_node.of_node(evidence, node, events)
    report = _report(evidence, "node", name, verdict, events)
    if site and node and (node.up or node.booting) and evidence.snapshot:
        report["outdated"] = outdated.find(site, evidence.snapshot).get(name)
    return report | {"state": node and "+".join(sorted(node.state)).upper()}


def _require_history(
    evidence: Evidence, what: str, events: Sequence[Event], failure: SlurmError | None
) -> None:
    if not events:
        days = MAX_AGE // 86400
        where = (
            f"nor does the history of the last {days} days."
            if evidence.site
            else "or does not show it to you. Once a job has left the queue, only Slurm's "
            "accounting (slurmdbd) or an administrator can tell about it."
        )
        where = " ".join([where, *evidence.gaps])
        raise failure or UsageError(f"Slurm knows no {what}, {where}")
    if failure:
        evidence.gaps.append(f"Slurm cannot be read: {failure}")


def _answer(evidence: Evidence, kind: str, name: str, verdict: Verdict) -> Json:
    return {
        "kind": kind,
        "name": name,
        "time": evidence.now,
        "state": None,
        "cause": verdict.cause,
        "verdict": verdict.sentence,
        "detail": verdict.detail or None,
        "next": verdict.next or None,
        "next_time": verdict.due,
        "advice": verdict.advice or None,
    }


def _report(
    evidence: Evidence, kind: str, name: str, verdict: Verdict, events: Sequence[Event]
) -> Json:
    return _answer(evidence, kind, name, verdict) | {
        "earlier": verdict.earlier
        and {"cause": verdict.earlier.cause, "detail": verdict.earlier.detail},
        "outdated": None,
        "parts": [],
        "obstacles": {},
        "limits": [],
        "timeline": [_entry(event) for event in events],
        "console": _console(evidence, events),
        "slurm_only": evidence.site is None,
        "unread": evidence.gaps,
    }


def _entry(event: Event) -> Json:
    detail = event.detail
    return {
        "time": event.time,
        "invocation": event.invocation,
        "event": event.kind,
        "nodeset": event.nodeset,
        "nodes": event.nodes,
        "message": event.message,
        "zones": detail.get("zones", []),
        "machine_type": detail.get("machine_type"),
        "provisioning_model": detail.get("model"),
        "operation": detail.get("operation") or None,
        "code": detail.get("code") or None,
    }


def _console(evidence: Evidence, events: Sequence[Event]) -> Json | None:
    """Return the end of the last console that was saved."""
    saved = last(filter(None, (event.detail.get("console") for event in events)), None)
    if not saved or not evidence.site:
        return None
    path = evidence.site.state.folder / "consoles" / Path(saved).name
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        evidence.gaps.append(f"The console {path} cannot be read: {error.strerror}.")
        return None
    lines = [line for line in _COLOURS.sub("", text).splitlines() if line.strip()]
    return {"path": str(path), "lines": lines[-_CONSOLE_LINES:]}
