"""Replacing a nodeset's VMs, a few at a time: which nodes go next, and which are back."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from slurm_gcp.model.cluster import Node
from slurm_gcp.policy.boots import Boot

# Slurm would have given a waiting job the node by then.
_UNWANTED_AFTER = 90


class Out(Struct, frozen=True):
    """A node that we have closed, from then until it is back."""

    old_vm: str
    since: float
    # Since when it has been powered down and free to take a job.
    off_since: float | None = None


class Rollout(Struct, frozen=True):
    began: float
    # The ids of the VMs that a person has asked to replace.
    asked: tuple[str, ...] = ()
    max_unavailable: int | None = None
    out: dict[str, Out] = {}


class Member(NamedTuple):
    """One node of the nodeset, and the id of its running VM."""

    node: Node
    vm: str | None
    static: bool
    # When its jobs will have ended, if it has any.
    busy_until: float = 0


class Evidence(NamedTuple):
    """What the VMs made since the rollout began say of the new image."""

    proven: bool
    failing: bool


class Moves(NamedTuple):
    rollout: Rollout | None
    close: list[str]
    # One dynamic node, to show that a new VM boots before more of the old ones go.
    trial: str | None


def evidence(boots: Iterable[tuple[Boot, bool]]) -> Evidence:
    """Each VM comes with whether it has joined. The newest result counts, and in a tie a failure.

    >>> evidence([(Boot(1, False), True), (Boot(2, True), False), (Boot(3, False), False)])
    Evidence(proven=False, failing=True)
    """
    newest = max((boot for boot, joined in boots if joined or boot.failed), default=None)
    return Evidence(newest is not None and not newest.failed, newest is not None and newest.failed)


def most_out(rollout: Rollout, configured: int | None, members: Mapping[str, Member]) -> int:
    serving = sum(member.vm is not None or name in rollout.out for name, member in members.items())
    return rollout.max_unavailable or configured or max(1, serving // 10)


def next_moves(
    rollout: Rollout,
    members: Mapping[str, Member],
    due: Collection[str],
    shown: Evidence,
    *,
    limit: int,
    may_launch: bool,
    now: float,
) -> Moves:
    """`due` names the nodes whose VMs should go. None goes unless its successor could be made."""
    waiting = [name for name in due if name not in rollout.out]
    out: dict[str, Out] = {}
    for name, record in rollout.out.items():
        if (member := members.get(name)) and (still := _still_out(record, member, now)):
            unwanted = now - (still.off_since or math.inf) >= _UNWANTED_AFTER and shown.proven
            if not (still.off_since and not member.static and (unwanted or not waiting)):
                out[name] = still
            elif waiting and not may_launch:
                out[name] = structs.replace(still, off_since=None)
    # A reconfigure or a person may have opened a node again.
    close = [n for n in out if members[n].vm == out[n].old_vm and _is_open(members[n].node)]
    if may_launch and not (shown.failing and out):
        ready = [name for name in waiting if _is_open(members[name].node)]
        ready.sort(key=lambda name: members[name].busy_until)
        for name in ready[: max(0, (1 if shown.failing else limit) - len(out))]:
            out[name] = Out(members[name].vm or "", now)
            close.append(name)
    is_trying = any(members[name].node.booting for name in out)
    needs_trial = waiting and may_launch and not (shown.proven or is_trying)
    off = (name for name, record in out.items() if record.off_since and not members[name].static)
    running = {member.vm for member in members.values()}
    asked = tuple(vm for vm in rollout.asked if vm in running)
    after = structs.replace(rollout, asked=asked, out=out) if due or out else None
    return Moves(after, close, next(off, None) if needs_trial else None)


def _still_out(record: Out, member: Member, now: float) -> Out | None:
    node = member.node
    has_new_vm = member.vm not in (None, record.old_vm)
    if node.marked_by_administrator or (has_new_vm and _is_open(node)):
        return None
    is_free = node.off and not node.out_of_service
    return structs.replace(record, off_since=(record.off_since or now) if is_free else None)


def _is_open(node: Node) -> bool:
    return node.up and not (node.out_of_service or node.invalid or node.told_to_go)
