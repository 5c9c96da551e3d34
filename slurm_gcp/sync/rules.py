"""The table: from what is known of one node and its VM to an action. The first match wins."""

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from slurm_gcp.model import slurm_texts as texts
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.policy import faulty_hosts
from slurm_gcp.policy.faulty_hosts import Report, Stage
from slurm_gcp.policy.gpu_check import GpuFailure

# Stands in for a node that Slurm did not report.
UNKNOWN = Node("", frozenset({"unknown"}))


class Action(Enum):
    NONE = "none"
    WAIT = "wait"
    DELETE = "delete"
    TAKE_DOWN = "take_down"
    FAIL_BOOT = "fail_boot"
    END_JOBS = "end_jobs"
    RELAUNCH = "relaunch"
    RELEASE = "release"
    RETIRE = "retire"
    RESTORE = "restore"
    DRAIN = "drain"
    UNDRAIN = "undrain"
    REFRESH = "refresh"
    POWER_UP = "power_up"

    @property
    def routine(self) -> bool:
        """Whether nothing is amiss, so that nobody need hear of it."""
        return self.value in ("none", "refresh")

    @property
    def destructive(self) -> bool:
        """Whether it ends a VM or a job, and so calls for a second look first."""
        return self.value in ("delete", "take_down", "fail_boot", "end_jobs", "release", "relaunch")


class SliceFacts(NamedTuple):
    """Of all the nodes of a TPU slice."""

    # One has powered down or lost its VM.
    broken: bool = False
    in_use: bool = False
    all_off: bool = True
    # An administrator has taken one out of service.
    marked: bool = False


# For a node that is in no slice.
ALONE = SliceFacts()


class NodeFacts(Struct, frozen=True):
    name: str
    node: Node
    vm: Instance | None
    configured: bool = True
    static: bool = False
    has_job: bool = False
    # A resume, a request or a flex-start queue may be creating its VM.
    launching: bool = False
    # The VM that serves it could be somewhere that we cannot see.
    vm_unknown: bool = False
    # Slurm reported every configured node, so one that is missing is really gone.
    slurm_complete: bool = True
    young: bool = False
    held: bool = False
    preempted: bool = False
    # A resume made a VM for it that we have not deleted.
    had_vm: bool = False
    # A second VM has its name. It is `surplus` if it cannot be the one that runs slurmd.
    duplicate: Instance | None = None
    duplicate_is_surplus: bool = False
    # Its resume is known to have died, or it has been powering up with none for a while.
    abandoned: bool = False
    may_relaunch: bool = True
    # Suspend has only just been called for it, or has asked for its VM's deletion.
    being_suspended: bool = False
    # It has been down with a running VM for a long while.
    stuck: bool = False
    cooling: bool = False
    # We took it down under a job a moment ago.
    just_lost: bool = False
    # The reason with which it should be drained, if it should; and whether that can be known.
    mark: str | None = None
    mark_unknown: bool = False
    window_closed: bool = False
    in_maintenance: bool = False
    slice: SliceFacts = ALONE
    gpu_failure: GpuFailure | None = None
    host_report: Report | None = None

    @property
    def failed_gpu_check(self) -> bool:
        return self.gpu_failure is not None and self.node.booting and not (self.lost or self.held)

    def report_is(self, stage: Stage) -> bool:
        return self.host_report is not None and self.host_report.stage is stage

    @property
    def lost(self) -> bool:
        return self.vm is None or self.vm.stopped

    @property
    def in_service(self) -> bool:
        node = self.node
        return (node.up and not node.told_to_go) or (node.booting and self.had_vm)

    @property
    def retiring(self) -> bool:
        """With PowerDownOnIdle, a node has the power_down flag for as long as it has a job."""
        return "power_down" in self.node.state and self.node.drained

    @property
    def faulty(self) -> bool:
        """Whether Slurm or a health check has taken it out of service, and its VM is still up."""
        return self.node.fault is not None and self.node.up and not self.held

    @property
    def unwanted(self) -> bool:
        return self.vm is not None and (self.node.off or self.node.going_down) and not self.held


class Rule(NamedTuple):
    applies: Callable[[NodeFacts], object]
    action: Action
    reason: str

    @property
    def cause(self) -> Cause | None:
        """Return the cause, if the rule takes a node from its jobs."""
        return texts.cause_of_loss(self.reason)


class Section(NamedTuple):
    """Rules that share a condition. If none of them matches, the table goes on."""

    applies: Callable[[NodeFacts], object]
    rules: tuple[Rule, ...]


def always(_: NodeFacts) -> bool:
    return True


A = Action
# Every node meets most of the rows, so each row asks first what is cheapest to tell.
# fmt: off
VM_IS_GONE = Rule(
    lambda c: c.vm is None and c.node.going_down and not (
        c.mark or c.mark_unknown or c.has_job or c.just_lost),
    A.RESTORE, "its VM is gone, so it need not wait for SuspendTimeout")
FAULTY = Rule(always, A.RETIRE, "its VM was found faulty")
TABLE: tuple[Rule | Section, ...] = (
    Rule(lambda c: c.launching,
         A.NONE, "a launch is under way"),
    Rule(lambda c: c.node is UNKNOWN and (c.configured or not c.slurm_complete),
         A.WAIT, "Slurm did not report this node, or its answer is incomplete"),
    Rule(lambda c: c.vm_unknown and c.lost and not c.node.off,
         A.WAIT, "its VM was not seen, but may exist"),

    Section(lambda c: c.host_report, (
        Rule(lambda c: c.configured and faulty_hosts.keeps_vm(c.host_report) and not (
            c.node.drained or c.node.marked_by_administrator),
             A.DRAIN, "its host is faulty"),
        Rule(lambda c: c.report_is(Stage.DUE),
             A.WAIT, "its host will be reported as faulty, once it has no job and no hold"),
        Rule(lambda c: c.report_is(Stage.UNDER_WAY) and not (c.lost and c.node.working),
             A.WAIT, "its host is being reported as faulty"),
        Rule(lambda c: faulty_hosts.has_lost_reason(c.node),
             A.WAIT, "Slurm has dropped our reason for draining it, which must be put back"),
    )),

    Section(lambda c: not c.configured, (
        Rule(lambda c: c.has_job or c.node.busy or c.node.booting,
             A.WAIT, "it has left the configuration, but still has a job"),
        Rule(lambda c: c.held or c.young or c.vm is None,
             A.WAIT, "it has left the configuration, but its VM is held or within orphan_grace"),
        Rule(always,
             A.DELETE, "it has left the configuration"),
    )),

    Section(lambda c: c.unwanted, (
        Rule(lambda c: c.vm and c.vm.stopping,
             A.NONE, "its VM is shutting down"),
        Rule(lambda c: c.being_suspended,
             A.NONE, "suspend is deleting its VM"),
        Rule(lambda c: c.young or c.has_job,
             A.WAIT, "it is powered down, but its VM is within orphan_grace or a job is ending"),
        Rule(lambda c: c.slice.in_use,
             A.WAIT, "it is powered down, but the rest of its TPU slice is not yet"),
        Rule(always,
             A.DELETE, "the node is powered down, but still has a VM"),
    )),
    Rule(lambda c: c.duplicate_is_surplus,
         A.DELETE, "a second VM has its name"),

    Section(lambda c: c.node.out_of_service and c.node.marked_by_administrator, (
        Rule(lambda c: c.lost and c.node.working and not c.node.down,
             A.END_JOBS, texts.GONE_WHILE_MARKED),
        Rule(always,
             A.NONE, "an administrator has taken it out of service"),
    )),

    Rule(lambda c: c.in_maintenance and c.node.up and not (c.node.busy or c.has_job),
         A.WAIT, "its host is under maintenance"),
    Section(lambda c: c.lost and c.in_service, (
        Rule(lambda c: c.preempted,
             A.TAKE_DOWN, texts.PREEMPTED),
        Rule(lambda c: c.vm is None,
             A.TAKE_DOWN, texts.VANISHED),
        Rule(lambda c: c.node.booting,
             A.FAIL_BOOT, texts.STOPPED_BOOTING),
        Rule(always,
             A.TAKE_DOWN, texts.STOPPED),
    )),
    Section(lambda c: c.gpu_failure and c.failed_gpu_check, (
        Rule(lambda c: c.gpu_failure and c.gpu_failure.is_hardware,
             A.FAIL_BOOT, texts.FAULTY_GPU),
        Rule(always,
             A.FAIL_BOOT, texts.FAILED_GPU_CHECK),
    )),
    Section(lambda c: c.node.invalid, (
        Rule(lambda c: c.node.working or c.has_job,
             A.WAIT, "Slurm finds it invalid, but it has a job"),
        Rule(lambda c: not (c.held or c.node.off or c.node.going_down),
             A.FAIL_BOOT, texts.INVALID_REGISTRATION),
    )),

    Section(lambda c: c.node.booting and c.lost, (
        Rule(lambda c: not (c.abandoned or c.node.marked_by_us),
             A.WAIT, "it is powering up, and its resume has not been seen yet"),
        Rule(lambda c: c.may_relaunch and c.node.busy,
             A.RELAUNCH, texts.RESUME_DIED),
        Rule(always,
             A.RELEASE, f"{texts.RESUME_DIED}, or was refused"),
    )),

    VM_IS_GONE,
    Rule(lambda c: c.node.told_to_go or c.retiring or (c.node.going_down and not c.mark),
         A.NONE, "it is powering down"),
    Section(lambda c: c.node.reason and c.faulty, (
        Rule(lambda c: c.node.busy or c.has_job,
             A.WAIT, "its VM was found faulty, and is replaced when its jobs have ended"),
        FAULTY,
    )),
    Rule(lambda c: c.host_report and c.report_is(Stage.OVER) and c.node.up and not (
        c.node.down or c.held),
         A.RETIRE, "the report of its faulty host is over"),
    Rule(lambda c: c.duplicate and not (c.duplicate.stopped or c.held),
         A.RETIRE, "two VMs have its name, and either may be running a job"),
    Rule(lambda c: c.window_closed and c.node.up and not c.held,
         A.RETIRE, "its reserved window has closed"),
    Rule(lambda c: c.node.down and c.node.up and not c.held and (c.stuck or c.node.marked_by_us),
         A.TAKE_DOWN, texts.DOWN_AND_IDLE),
    Rule(lambda c: c.slice.broken and c.node.up and not c.held,
         A.RETIRE, "its TPU slice has lost a node"),

    Rule(lambda c: c.mark and not (c.node.drained and c.node.reason == c.mark),
         A.DRAIN, "its nodeset is closed, its VM is held, or its TPU slice lacks a node"),
    Rule(lambda c: c.mark or (c.mark_unknown and c.node.drained),
         A.NONE, "it stays drained"),
    Section(lambda c: c.node.out_of_service, (
        Rule(lambda c: c.just_lost and c.node.off and c.node.down,
             A.NONE, "Slurm may still be trying to end its last job"),
        Rule(lambda c: c.node.down and c.node.off,
             A.RESTORE, "it is down, but its failed VM is gone"),
        Rule(lambda c: c.node.drained and (
            c.node.marked_by_us or (c.node.off and not c.node.invalid)),
             A.UNDRAIN, "the reason for draining it has ended"),
    )),
    Section(lambda c: c.node.off, (
        Rule(lambda c: c.static and c.slice.all_off and not (c.cooling or c.vm_unknown),
             A.POWER_UP, "it is a static node"),
        Rule(lambda c: "not_responding" in c.node.state,
             A.RESTORE,
             "Slurm would give it no job after a reconfigure, since it does not respond"),
        # Forced down while booting, it is lost to the backfill scheduler until its state is set.
        Rule(lambda c: c.node.reason and c.node.taken_down_by_us and not c.cooling,
             A.REFRESH, "its last failure is over"),
    )),
)
# fmt: on
IN_ORDER = Rule(always, A.NONE, "Slurm and the cloud agree")


def decide(facts: NodeFacts) -> Rule:
    for row in TABLE:
        if row.applies(facts):
            if isinstance(row, Rule):
                return row
            for rule in row.rules:
                if rule.applies(facts):
                    return rule
    return IN_ORDER
