"""Reporting faulty hosts. The table keeps their nodes closed, and replaces the VMs afterwards."""

import logging
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from slurm_gcp import clock
from slurm_gcp.model import labels, slurm_texts
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.errors import CloudError
from slurm_gcp.model.text import duration
from slurm_gcp.nodes import host_reports
from slurm_gcp.policy import faulty_hosts, ownership
from slurm_gcp.policy.faulty_hosts import GIVE_UP_AFTER, Fault, Report, Stage
from slurm_gcp.site import Site
from slurm_gcp.sync.snapshot import Snapshot
from slurm_gcp.sync.tasks.task import Step, Task

# Each report may take a host out of a reservation for days, and a health check can run wild.
MOST_A_PASS = 5
_SEND_AGAIN_AFTER = 300
_SENT = "host_reports_sent"


class Move(Enum):
    SEND = auto()
    CONCLUDE = auto()
    GIVE_UP = auto()


class Change(NamedTuple):
    move: Move
    vm: Instance
    fault: Fault
    report: Report
    request_id: str = ""
    why: str = ""


def plan(site: Site, snapshot: Snapshot) -> list[Step[Change]]:
    changes = []
    for vm in snapshot.all_instances():
        report = faulty_hosts.report_of(vm, snapshot.nodes.get(vm.name), snapshot.now)
        if report and report.fault:
            with site.best_effort(f"follow the report of the host of {vm.name}"):
                changes.append(_next_change(site, vm, report.fault, report, snapshot.now))
    if not changes:
        return []
    sent = _recently_sent(site)
    with_job = {node for job in snapshot.jobs if job.holds_nodes for node in job.nodes}

    def may_send(vm: Instance) -> bool:
        node = snapshot.nodes.get(vm.name)
        at_work = vm.name in with_job or (node and node.busy)
        # Of two VMs with one name, there is no telling which was meant.
        is_alone = len(snapshot.instances[vm.name]) == 1
        is_free = not (at_work or vm.id in sent or ownership.held_until(vm, snapshot.now))
        return vm.status == "RUNNING" and is_alone and is_free

    due = sorted(filter(None, changes), key=lambda change: (change.report.began, change.vm.name))
    sends = [change for change in due if change.move is Move.SEND and may_send(change.vm)]
    ends = [change for change in due if change.move is not Move.SEND]
    return [Step(change, _sentence(change)) for change in (*ends, *sends[:MOST_A_PASS])]


def apply(site: Site, snapshot: Snapshot, steps: Sequence[Step[Change]]) -> list[Step[Change]]:
    done = []
    for step in steps:
        change = step.subject
        with site.best_effort(f"report the host of {change.vm.name}"):
            if change.move is Move.GIVE_UP:
                _give_up(site, change)
            elif change.move is Move.CONCLUDE:
                _conclude(site, change)
            elif not _send(site, change):
                continue
            done.append(step)
    return done


def _next_change(
    site: Site, vm: Instance, fault: Fault, report: Report, now: float
) -> Change | None:
    if report.stage is Stage.DUE:
        begun = Report(Stage.UNDER_WAY, fault, int(now))
        return Change(Move.SEND, vm, fault, begun, faulty_hosts.progress(vm, begun, ()).request_id)
    progress = faulty_hosts.progress(vm, report, site.cloud.host_reports.of(vm))
    if progress.succeeded:
        return Change(Move.CONCLUDE, vm, fault, report)
    if progress.refusal or now - report.began > GIVE_UP_AFTER:
        why = str(progress.refusal or f"no report succeeded in {duration(GIVE_UP_AFTER)}.")
        return Change(Move.GIVE_UP, vm, fault, report, why=why)
    return None if progress.running else Change(Move.SEND, vm, fault, report, progress.request_id)


def _sentence(change: Change) -> str:
    name = change.vm.name
    if change.move is Move.SEND:
        return f"report the host of {name} as faulty: {change.fault.behavior}"
    if change.move is Move.CONCLUDE:
        return f"replace the VM of {name}: its host has been reported"
    return f"give up reporting the host of {name}: {change.why}"


def _send(site: Site, change: Change) -> bool:
    """The label comes first: from then on the VM is kept, whatever becomes of this process."""
    vm, fault, report = change.vm, change.fault, change.report
    node = site.slurm.nodes([vm.name]).get(vm.name)
    has_job = any(job.holds_nodes and vm.name in job.nodes for job in site.slurm.jobs())
    is_closed = node is None or node.out_of_service
    if has_job or not is_closed or (node and node.busy):
        return False
    fresh = next(iter(site.cloud.instances.at([(vm.zone, vm.name)]).instances), None)
    if not fresh or fresh.id != vm.id or ownership.held_until(fresh, clock.now()):
        return False
    if not faulty_hosts.keeps_vm(faulty_hosts.report_of(fresh, node, clock.now())):
        return False
    if labels.HOST_REPORT not in fresh.labels:
        site.cloud.instances.relabel(vm, {labels.HOST_REPORT: report.label})
    description = node.reason if node and faulty_hosts.fault_named(node.reason) else fault.reason
    host_reports.set_drain(site, vm.name, report.drain_reason or "")
    site.state.notes.put(_SENT, _recently_sent(site) | {vm.id: clock.now()})
    try:
        site.cloud.host_reports.send(vm, fault.behavior, description, change.request_id)
    except CloudError as error:
        if faulty_hosts.is_final(error):
            _give_up(site, change._replace(why=str(error)))
        else:
            message = f"the report of its host is put off: {error}"
            site.record("host_report_delayed", [vm.name], message, level=logging.WARNING)
        return False
    site.record("host_report_sent", [vm.name], f"reporting its host as faulty: {description}")
    return True


def _conclude(site: Site, change: Change) -> None:
    vm = change.vm
    host_reports.set_drain(site, vm.name, change.report.drain_reason or "")
    site.cloud.instances.relabel(vm, {labels.HOST_REPORT: faulty_hosts.OVER})
    site.record("host_reported", [vm.name], "its host has been reported, so its VM is replaced")


def _give_up(site: Site, change: Change) -> None:
    """A VM that failed its check is replaced all the same. A drain by a person is theirs again."""
    vm, is_ours = change.vm, change.fault is faulty_hosts.GPU_CHECK
    if not is_ours:
        host_reports.hand_back(site, vm.name, change.fault, change.why)
    site.cloud.instances.relabel(vm, {labels.HOST_REPORT: faulty_hosts.OVER if is_ours else None})
    site.state.notes.put(_SENT, {k: at for k, at in _recently_sent(site).items() if k != vm.id})
    message = f"its host could not be reported: {change.why}"
    site.record("host_report_failed", [vm.name], message, level=logging.ERROR)
    site.problems.append(f"Could not report the host of {vm.name}: {change.why}")


def _recently_sent(site: Site) -> dict[str, float]:
    sent = site.state.notes.read(_SENT, dict[str, float]) or {}
    return {key: at for key, at in sent.items() if abs(clock.now() - at) < _SEND_AGAIN_AFTER}


def _lost_reasons(site: Site, snapshot: Snapshot) -> list[Step[str]]:
    """Without our reason, the drain would pass for an administrator's and stay for ever."""
    return [
        Step(vm.name)
        for vm in snapshot.all_instances()
        if labels.HOST_REPORT in vm.labels
        if (node := snapshot.nodes.get(vm.name)) and faulty_hosts.has_lost_reason(node)
    ]


def _put_reasons_back(site: Site, snapshot: Snapshot, steps: Sequence[Step[str]]) -> None:
    for step in steps:
        host_reports.set_drain(site, step.subject, f"{slurm_texts.REPORTING}its VM has restarted")


TASK = Task("report faulty hosts", plan, apply)
REASONS = Task("mark the nodes of faulty hosts", _lost_reasons, _put_reasons_back)
