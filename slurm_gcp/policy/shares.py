"""Sharing a VM's time among the jobs that held it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from slurm_gcp.model.shares import OPEN, Allocation, Meter, Payer, Share, Size

# A job can reach these without ever having run.
_MAY_NOT_HAVE_RUN = ("CANCELLED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "PREEMPTED")
_NOT_RUNNING = ("PENDING", "CONFIGURING", "SUSPENDED")


class _Hold(NamedTuple):
    payer: Payer
    started: float
    ended: float
    held: float


class Settlement(NamedTuple):
    """`shares` replace the VM's open ones."""

    ready: float | None
    shares: list[Share]
    # In order: when the VM lost its last job (False) or got a first one (True).
    turns: list[tuple[float, bool]]


def fraction_of(held: Size, whole: Size) -> float:
    """A job holds as much of a node as it does of the resource of which it holds the most.

    >>> fraction_of(Size(2, 1000, 1), Size(16, 64000, 4))
    0.25
    """
    parts = (part / size for part, size in zip(held, whole, strict=True) if size)
    return min(1, max(parts, default=1))


def is_steady(
    vm: Meter, opened: Sequence[Share], on_node: Sequence[Allocation], since: float
) -> bool:
    """Whether there is nothing to settle, as for most VMs at most times."""
    if vm.ready is None or not (opened or on_node):
        return vm.ready is not None
    running = [job.payer for job in on_node if job.state == "RUNNING" and job.submitted < since]
    unchanged = len(running) == len(on_node) and {share.payer for share in opened} == set(running)
    return unchanged and vm.ended is None


def settle(
    vm: Meter,
    opened: Sequence[Share],
    on_node: Sequence[Allocation],
    by_handle: Mapping[str, Allocation],
    since: float,
    now: float,
) -> Settlement:
    """Carry a VM's shares on from `since`, when `opened` were the open ones, to `now`."""
    if vm.inherited is not None:
        return _inherit(vm, now)
    start = vm.created if vm.ready is None else max(since, vm.ready)
    end = now if vm.ended is None else min(now, vm.ended)
    holds = []
    for hold in _holds(vm, opened, on_node, by_handle, start):
        ended = OPEN if hold.ended > now and end == now else min(hold.ended, end)
        if max(hold.started, start) < min(ended, end):
            holds.append(hold._replace(started=max(hold.started, start), ended=ended))
    shares = _joined(opened, _pieces(vm, holds), min(start, end))
    ready = _end_of_boot(vm, holds, on_node, end) if vm.ready is None else vm.ready
    turns = _turns(holds, start if opened else None)
    return Settlement(ready, shares, turns)


def _inherit(vm: Meter, now: float) -> Settlement:
    """Leave the time so far with the job that the earlier release charged for it."""
    end = now if vm.ended is None else min(now, vm.ended)
    if vm.registered is None or vm.registered >= end:
        return Settlement(vm.registered, [], [])
    fraction = 1 if vm.job else min(1, (vm.inherited or 0) / (end - vm.registered))
    payer = Payer(vm.job, vm.user, vm.account, vm.partition)
    share = _share(vm, _Hold(payer, vm.registered, end, fraction), fraction)
    return Settlement(vm.registered, [share] if fraction else [], [])


def _holds(
    vm: Meter,
    opened: Sequence[Share],
    on_node: Sequence[Allocation],
    by_handle: Mapping[str, Allocation],
    since: float,
) -> Iterator[_Hold]:
    unseen = vm.job not in by_handle and (opened or vm.ready is None)
    if vm.exclusive and unseen and vm.registered and vm.ended:
        # Slurm has forgotten the job, but the VM lasted as long as it did.
        payer = Payer(vm.job, vm.user, vm.account, vm.partition)
        yield _Hold(payer, vm.registered, vm.ended, 1)
        return
    carried = set()
    for share in opened:
        job = by_handle.get(share.job)
        if job and job.submitted >= since:
            # It has been requeued, which renews its submit time.
            yield _Hold(share.payer, since, job.submitted, share.held)
        elif job and job.ended is not None:
            carried.add(share.job)
            yield _Hold(share.payer, since, job.ended, share.held)
    for job in on_node:
        if job.state in _NOT_RUNNING or job.payer.job in carried:
            continue
        if vm.registered is not None or job.state not in _MAY_NOT_HAVE_RUN:
            started = max(job.started, vm.registered or vm.created)
            ended = OPEN if job.ended is None else job.ended
            yield _Hold(job.payer, started, ended, (job.fractions or {})[vm.node])


def _end_of_boot(
    vm: Meter, holds: Sequence[_Hold], on_node: Sequence[Allocation], end: float
) -> float | None:
    """The job that a VM was started for pays until it starts, or gives up, or another starts."""
    first = min((hold.started for hold in holds), default=end)
    if any(hold.payer.job == vm.job for hold in holds):
        return first
    if any(job.payer.job == vm.job and job.state == "CONFIGURING" for job in on_node):
        return first if holds else None
    if vm.registered is None:
        return first if holds else None
    return min(first, vm.registered)


def _pieces(vm: Meter, holds: Sequence[_Hold]) -> Iterator[Share]:
    """Cut the holds wherever one starts or ends, and scale down those that exceed the VM."""
    starting = defaultdict(list)
    for hold in holds:
        starting[hold.started].append(hold)
    moments = sorted({moment for hold in holds for moment in (hold.started, hold.ended)})
    active: list[_Hold] = []
    for start, end in pairwise(moments):
        active = [hold for hold in active if hold.ended > start] + starting[start]
        total = max(1, round(sum(hold.held for hold in active), 9))
        for hold in active:
            yield _share(vm, hold._replace(started=start, ended=end), hold.held / total)


def _share(vm: Meter, hold: _Hold, fraction: float) -> Share:
    terms = (hold.started, fraction, hold.held, vm.hourly, vm.nodeset, vm.exclusive)
    return Share._make((hold.ended, vm.instance_id, *hold.payer, *terms))


def _joined(opened: Sequence[Share], pieces: Iterable[Share], since: float) -> list[Share]:
    latest = {share.job: share._replace(ended=since) for share in opened}
    done = []
    for piece in pieces:
        last = latest.get(piece.job)
        if last and last.ended == piece.started and _terms(last) == _terms(piece):
            piece = piece._replace(started=last.started)
        elif last:
            done.append(last)
        latest[piece.job] = piece
    return [share for share in (*done, *latest.values()) if share.ended > share.started]


def _terms(share: Share) -> tuple[object, ...]:
    return share.payer, share.fraction, share.hourly


def _turns(holds: Sequence[_Hold], busy_until: float | None) -> list[tuple[float, bool]]:
    turns = []
    for hold in sorted(holds, key=lambda hold: hold.started):
        if busy_until is None or hold.started > busy_until:
            turns += [] if busy_until is None else [(busy_until, False)]
            turns.append((hold.started, True))
        busy_until = max(busy_until or 0, hold.ended)
    if busy_until is not None and busy_until != OPEN:
        turns.append((busy_until, False))
    return turns
