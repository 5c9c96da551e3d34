"""Whether a VM may be deleted, or a request for VMs cancelled. Pure."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.text import clock_time
from slurm_gcp.policy import faulty_hosts, ownership


class Purpose(Enum):
    # Slurm has powered the node down, or given up on it.
    POWERED_DOWN = auto()
    BY_HAND = auto()
    FORCED = auto()
    # A resume needs the name of an older VM.
    LEFTOVER = auto()
    # A resume gives up a VM that it has just made.
    ROLLBACK = auto()
    # Sync found that no node needs it.
    ORPHAN = auto()
    # Another VM of the same name serves the node.
    DUPLICATE = auto()
    TEARDOWN = auto()
    FORCED_TEARDOWN = auto()

    @property
    def asks_slurm(self) -> bool:
        """Whether the node's state matters."""
        return self not in (Purpose.FORCED, Purpose.DUPLICATE, Purpose.FORCED_TEARDOWN)


class SlurmView(NamedTuple):
    """What Slurm and our other processes say of a VM's node."""

    # None if Slurm does not know the node, or did not answer.
    node: Node | None = None
    has_running_job: bool = False
    being_resumed: bool = False
    answered: bool = True
    # Why a controller that is there gave no answer.
    silence: str = ""


class Objection(NamedTuple):
    text: str
    # Whether the caller has failed at what it set out to do, or only found nothing to do.
    is_failure: bool = False


def objection(
    purpose: Purpose, vm: Instance, view: SlurmView, *, ours: bool, now: float
) -> Objection | None:
    """Say why the VM must stay."""
    if not ours:
        return Objection(f"the VM of that name in {vm.zone} is not ours")
    if purpose is not Purpose.FORCED_TEARDOWN and (until := ownership.held_until(vm, now)):
        return Objection(f"it is held until {clock_time(until)}")
    report = faulty_hosts.report_of(vm, view.node, now)
    if purpose is not Purpose.FORCED_TEARDOWN and faulty_hosts.keeps_vm(report):
        by_a_person = purpose in (Purpose.BY_HAND, Purpose.FORCED, Purpose.TEARDOWN)
        return Objection("sync must first report its host as faulty", is_failure=by_a_person)
    if not purpose.asks_slurm:
        return None
    if purpose in (Purpose.LEFTOVER, Purpose.ROLLBACK):
        at_work = view.has_running_job and not vm.stopped
        return Objection("a job is running on it") if at_work else None
    if view.silence and purpose is not Purpose.POWERED_DOWN and not vm.stopped:
        advice = " Use --force." if purpose is Purpose.BY_HAND else ""
        return Objection(f"it may have a job, since {view.silence}{advice}", is_failure=True)
    return _for_its_node(purpose, view)


def for_whole_slices(
    objections: Mapping[Instance, Objection | None],
) -> dict[Instance, Objection | None]:
    """To delete one host of a TPU slice is to delete them all, so each needs the others' leave."""
    of_slice = {
        vm.slice_id: why._replace(text=f"its slice stays for {vm.name}: {why.text}")
        for vm, why in objections.items()
        if why and vm.slice_id
    }
    return {
        vm: why or of_slice.get(vm.slice_id) if vm.slice_id else why
        for vm, why in objections.items()
    }


def request_objection(purpose: Purpose, nodes: Collection[Node]) -> Objection | None:
    """Say why a queued request for these nodes' VMs must stand."""
    if purpose is Purpose.POWERED_DOWN and nodes and all(node.booting for node in nodes):
        return Objection("Slurm has powered it up again since")
    if purpose is Purpose.BY_HAND and any(node.busy for node in nodes):
        return Objection("a job waits for it; --force cancels it all the same", is_failure=True)
    return None


def _for_its_node(purpose: Purpose, view: SlurmView) -> Objection | None:
    node = view.node
    if purpose is Purpose.ORPHAN and view.being_resumed:
        return Objection("a resume is working on its node")
    if node is None:
        return None
    by_a_person = purpose in (Purpose.BY_HAND, Purpose.TEARDOWN)
    # A node that is up and has not been told to power down may be given a job at any moment.
    in_service = node.booting or (node.up and not (node.told_to_go or node.down))
    if not by_a_person and in_service and (node.busy or not node.drained):
        return Objection("Slurm has powered it up again since")
    if view.has_running_job or (node.busy and not node.going_down and not node.down):
        advice = "; --force deletes its VM all the same" if by_a_person else ""
        return Objection(f"it has a job{advice}", is_failure=by_a_person)
    return None
