"""Whether a VM's boot failed, whose fault that was, and when failures stop a nodeset."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

from slurm_gcp.model.cloud import Instance
from slurm_gcp.model.cluster import Node
from slurm_gcp.model.drains import SILENCE
from slurm_gcp.model.history import Usage
from slurm_gcp.model.labels import HOST_REPORT
from slurm_gcp.model.slurm_texts import INVALID_REGISTRATION, RESUME_TIMEOUT

# An older failure says nothing of today's image, network or file servers.
MAX_AGE = 86400
TOO_LATE = "it was made too late to boot"
_FIRST_PAUSE, _LONGEST_PAUSE = 300, 7200


class BootFailure(NamedTuple):
    cause: str
    # Whether the VM had worked as a node before it failed.
    had_joined: bool = False
    # Whether all that we saw is silence, which a controller that was away would explain too.
    is_silence: bool = False


class Boot(NamedTuple):
    """One VM. If it has not failed, it has booted or may yet."""

    created: float
    failed: bool


class Tally(NamedTuple):
    failures: int
    vms: int


def registration(node: Node, vm: Instance, now: float) -> float | None:
    """Return when this VM's slurmd joined the cluster, if it has."""
    if node.invalid or node.booting or node.timed_out:
        return None
    if node.slurmd_started and node.started_on(vm):
        return max(node.slurmd_started, vm.created)
    return now if node.up and not node.down and not vm.stopped else None


def may_have_failed(node: Node, vm: Instance) -> bool:
    """A quick test, which spares reading the record of every healthy VM."""
    is_marked = node.out_of_service or node.invalid or (node.reason and node.fault)
    return bool(is_marked or (node.booting and vm.stopped)) and HOST_REPORT not in vm.labels


def failure_of(node: Node, vm: Instance, life: Usage) -> BootFailure | None:
    """Read from a node how its VM failed, if it did."""
    if life.ended is not None:
        return None
    if life.registered is None and node.timed_out:
        return BootFailure(RESUME_TIMEOUT, is_silence=True)
    if life.registered is None and node.booting and vm.stopped:
        return BootFailure("the VM stopped while booting", is_silence=True)
    if node.invalid and not node.working:
        return BootFailure(f"{INVALID_REGISTRATION}: {node.reason}".removesuffix(": "))
    joined = life.registered or node.started_on(vm)
    # Until this VM's slurmd has started, the reason is about an earlier VM.
    if node.booting or not joined:
        return None
    if node.fault:
        return BootFailure(node.fault, had_joined=True)
    if node.down and node.reason in SILENCE and not (node.timed_out or vm.stopped):
        return BootFailure(node.reason, had_joined=True, is_silence=True)
    return None


def excuse_for(
    failure: BootFailure, life: Usage, *, controller_back: float, launch_seconds: float
) -> str | None:
    """Say why a failure is not the image's, if it is not.

    `controller_back` is the last time that the controller is known to have been away.
    `launch_seconds` is how long after its resume a VM can be made and still have time to boot.
    """
    if not failure.is_silence:
        return None
    if controller_back > life.created:
        return "the controller was away"
    if not failure.had_joined and life.asked and life.created - life.asked > launch_seconds:
        return TOO_LATE
    return None


def mostly_failing(boots: Iterable[Boot], *, fewest: int, together: float) -> Tally | None:
    """Return the count of a nodeset's new VMs, if most of them and at least `fewest` have failed.

    The new VMs are all those made since some failed one, and in the `together` seconds before it.
    Only creation times matter, and a VM that is still booting counts in the image's favour. So the
    order in which results arrive can delay a stop, but never cause one.

    >>> stragglers = [Boot(0, False)] * 990 + [Boot(20, True)] * 10
    >>> mostly_failing(stragglers, fewest=10, together=300)
    >>> mostly_failing([*stragglers, *[Boot(900, True)] * 10], fewest=10, together=300)
    Tally(failures=10, vms=10)
    """
    boots = sorted(boots)
    times = [boot.created for boot in boots]
    failed_before = [0, *accumulate(boot.failed for boot in boots)]
    for created in reversed([boot.created for boot in boots if boot.failed]):
        first = bisect_left(times, created - together)
        tally = Tally(failed_before[-1] - failed_before[first], len(boots) - first)
        if tally.failures >= fewest and 2 * tally.failures > tally.vms:
            return tally
    return None


def pause_before_trial(trials: int) -> int:
    """
    >>> [pause_before_trial(trials) // 60 for trials in range(7)]
    [5, 10, 20, 40, 80, 120, 120]
    """
    return min(_LONGEST_PAUSE, _FIRST_PAUSE << min(trials, 10))
