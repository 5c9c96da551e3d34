"""Which hosts are reported as faulty, and how far a report has come. Pure.

A node's reason asks for a report, and a label on the VM follows it. So it needs no database.
"""

import re
import uuid
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from slurm_gcp.model import labels, slurm_texts
from slurm_gcp.model.cloud import HostReport, Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.drains import SILENCE
from slurm_gcp.model.errors import CloudError, Transient

# A report takes some twelve minutes. One that is throttled is sent again until this has passed.
GIVE_UP_AFTER = 2 * 3600
OVER = "over"
_CLOCK_SKEW = 60
_REPORTABLE = re.compile(r"a3-\w+-8g|a[4-9]")


class Fault(NamedTuple):
    # As the VM's label has it.
    key: str
    # The node's reason that asks for the report.
    reason: str
    # As the API has it.
    behavior: str


GPU_CHECK = Fault(
    "gpu_check", slurm_texts.marked_as_ours(slurm_texts.FAULTY_GPU), "UNRECOVERABLE_GPU_ERROR"
)
FAULTS = (
    Fault("performance", "PERFORMANCE", "PERFORMANCE"),
    Fault("sdc", "SDC", "SILENT_DATA_CORRUPTION"),
    Fault("xid", "XID", "UNRECOVERABLE_GPU_ERROR"),
    Fault("unspecified", "unspecified", "BEHAVIOR_UNSPECIFIED"),
    GPU_CHECK,
)
_BY_KEY = {fault.key: fault for fault in FAULTS}
_BY_REASON = {fault.reason: fault for fault in FAULTS}


class Stage(Enum):
    DUE = "due"
    UNDER_WAY = "under_way"
    OVER = "over"


class Report(NamedTuple):
    stage: Stage
    # None once it is over.
    fault: Fault | None = None
    began: int = 0

    @property
    def label(self) -> str:
        return f"{self.fault.key}-{self.began}" if self.fault else OVER

    @property
    def drain_reason(self) -> str | None:
        """Return the reason with which the node is kept from jobs."""
        if self.fault is None:
            return None
        if self.stage is Stage.DUE:
            return self.fault.reason
        return slurm_texts.REPORTING + self.fault.reason.removeprefix(slurm_texts.OUR_MARK)


def is_reportable(machine_type: str, model: str) -> bool:
    """
    >>> [is_reportable(name, "RESERVATION_BOUND") for name in ("a4x-highgpu-4g", "a3-highgpu-4g")]
    [True, False]
    """
    return model == "RESERVATION_BOUND" and bool(_REPORTABLE.match(machine_type))


def fault_named(reason: str) -> Fault | None:
    """Read a node's reason, less a remark in brackets and what Slurm has added.

    >>> fault_named("XID [79, on GPU 3]").key, fault_named("XID errors")
    ('xid', None)
    """
    return _BY_REASON.get(reason.partition("[")[0].partition(" : ")[0].strip())


def report_of(vm: Instance, node: Node | None, now: float) -> Report | None:
    if label := vm.labels.get(labels.HOST_REPORT):
        key, _, began = label.partition("-")
        readable = key in _BY_KEY and began.isdecimal() and len(began) < 12
        # If sync never concludes a report, the VM must still not be kept for ever.
        if readable and now - int(began) < 2 * GIVE_UP_AFTER:
            return Report(Stage.UNDER_WAY, _BY_KEY[key], int(began))
        return Report(Stage.OVER)
    # Under idle_on_node_suspend, a power-down takes the drain away and leaves its reason.
    if not (node and node.reason and (node.out_of_service or node.going_down or node.off)):
        return None
    fault = fault_named(node.reason)
    if fault and vm.status == "RUNNING" and is_reportable(vm.machine_type, vm.model):
        return Report(Stage.DUE, fault)
    return None


def keeps_vm(report: Report | None) -> bool:
    """A report fails if its VM is deleted, and the next VM may then get the same host."""
    return report is not None and report.stage is not Stage.OVER


def has_lost_reason(node: Node) -> bool:
    """If a moved VM registers for a node that is powered down, Slurm keeps only the drain."""
    return node.drained and (not node.reason or node.reason in SILENCE)


class Progress(NamedTuple):
    succeeded: bool = False
    running: bool = False
    refusal: CloudError | None = None
    # What the next request must carry, so that a resend has no second effect.
    request_id: str = ""


def progress(vm: Instance, report: Report, known: Sequence[HostReport]) -> Progress:
    """Read the cloud's reports of the VM's host. Somebody else's is as good as ours."""
    recent = [one for one in known if not one.ended or one.ended > report.began - _CLOCK_SKEW]
    if any(one.ended and not one.error for one in recent):
        return Progress(succeeded=True)
    if any(not one.ended for one in recent):
        return Progress(running=True)
    errors = {one.request_id: one.error for one in known}
    attempt = 0
    while error := errors.get(request_id := _request_id(vm, report, attempt)):
        if is_final(error):
            return Progress(refusal=error)
        attempt += 1
    return Progress(request_id=request_id)


def is_final(error: CloudError) -> bool:
    """Whether asking again later is of no use."""
    another_is_under_way = "FAILED_WITH_UNEXPECTED_STATUS" in f"{error.code} {error}"
    return not (isinstance(error, Transient) or another_is_under_way)


def _request_id(vm: Instance, report: Report, attempt: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{vm.id}/{report.label}/{attempt}"))
