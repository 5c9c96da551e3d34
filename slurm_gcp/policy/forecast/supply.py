"""One bucket's part in a plan: its open nodes first, then new ones while there is headroom."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import Constraint
from slurm_gcp.constraints.verdict import SUCCESS, Fit
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.forecast.first_fit import Axes, FirstFit, Room
from slurm_gcp.policy.forecast.headroom import Headroom

MAX_NEW_NODES = 1_000_000
"""Most nodes planned in one bucket, so that a mistyped count cannot exhaust memory."""


class Request(msgspec.Struct, eq=False, gc=False):
    """A constraint, with what is worked out once for all the jobs that share it.

    It is `steady` if a node can only lose slots for it, so that a failure need not be retried.
    """

    constraint: Constraint
    wants: list[Room]
    steady: bool
    reads_shared: bool
    has_alias: bool


class Offer(NamedTuple):
    """How much a bucket took, and the limit that kept it from taking more."""

    placed: int
    limit: str | None = None


class _Memory(msgspec.Struct, gc=False):
    """What a bucket has learnt of one request."""

    template: Fit
    first_open: int = 0
    # By whether the job scatters: all that the open nodes could take, and how many there were.
    last_short: dict[bool, tuple[int, int]] = {}


class _Batch(NamedTuple):
    """New nodes that each take the same."""

    nodes: int
    slots: int
    verdict: Fit


class BucketSupply:
    """The nodes of one bucket. Without `headroom` it is unmanaged, and never grows."""

    def __init__(
        self,
        template: NodeProfile,
        nodes: Iterable[NodeProfile],
        axes: Axes,
        headroom: Headroom | None = None,
    ) -> None:
        self.template = template
        self.open = FirstFit(nodes, axes)
        self.added = 0
        self._id = template.bucket or ""
        self._headroom = headroom
        self._memories: dict[Request, _Memory] = {}

    def place(
        self, request: Request, job_context: JobContext, wanted: int, scatter: bool, whole: bool
    ) -> Offer:
        """Place up to `wanted` slots, one a node if `scatter`, and all or none if `whole`.

        Nodes are chosen first and occupied afterwards, so there is never anything to undo.
        """
        memory = self._memories.get(request)
        if memory is None or request.reads_shared:
            memory = _Memory(request.constraint.evaluate(self.template, job_context))
            self._memories[request] = memory
        if memory.template.status != SUCCESS:
            return Offer(0)
        if whole and (refusal := self._hopeless(memory, job_context, wanted, scatter)):
            return refusal

        trial = job_context
        if request.reads_shared:
            trial = msgspec.structs.replace(job_context, shared=dict(job_context.shared))
        chosen, left = self._choose_open(request, memory, trial, wanted, scatter)
        if left:
            on_open = wanted - left
            batches, left, limit = self._choose_new(request, memory, trial, left, scatter)
            if left and whole:
                if request.steady:
                    memory.last_short[scatter] = on_open, len(self.open.nodes)
                return Offer(0, limit)
            for batch in batches:
                chosen += self._add(batch, job_context)
        else:
            limit = None

        for index, slots, verdict in chosen:
            verdict.occupy(self.open.nodes[index], job_context.job, slots)
            if request.has_alias:
                self.open.grew(index)
                self._memories.clear()
        if trial is not job_context:
            job_context.shared.update(trial.shared)
            job_context.paid = trial.paid
        return Offer(wanted - left, limit)

    def _room_for(self, nodes: int, job_context: JobContext) -> tuple[int, str | None]:
        return self._headroom.of(self._id, nodes, job_context) if self._headroom else (0, None)

    def _hopeless(
        self, memory: _Memory, job_context: JobContext, wanted: int, scatter: bool
    ) -> Offer | None:
        """Refuse a job that cannot fit whole, without going through the nodes again."""
        if not scatter and scatter not in memory.last_short:
            return None
        on_open, counted = memory.last_short.get(scatter, (0, 0))
        per_node = 1 if scatter else memory.template.fit(wanted)
        needed = -((on_open - wanted) // per_node) - (len(self.open.nodes) - counted)
        room, limit = self._room_for(needed, job_context)
        return Offer(0, limit) if room < needed else None

    def _choose_open(
        self, request: Request, memory: _Memory, job_context: JobContext, left: int, scatter: bool
    ) -> tuple[list[tuple[int, int, Fit]], int]:
        nodes = self.open.nodes
        chosen = []
        index = memory.first_open
        while left and index < len(nodes):
            node = nodes[index]
            verdict = None if node.closed else request.constraint.evaluate(node, job_context)
            if verdict is not None and verdict.status == SUCCESS:
                slots = 1 if scatter else verdict.fit(left)
                chosen.append((index, slots, verdict))
                left -= slots
                index += 1
                if request.reads_shared:
                    verdict.draw(job_context, slots)
                    status = request.constraint.evaluate(self.template, job_context).status
                    if status == "SharedLimitReached":
                        break  # A counter has run out, which no later node can mend.
            else:
                index = self.open.find(request.wants, index + 1)
        if request.steady:
            memory.first_open = chosen[0][0] if chosen else index
        return chosen, left

    def _choose_new(
        self, request: Request, memory: _Memory, job_context: JobContext, left: int, scatter: bool
    ) -> tuple[list[_Batch], int, str | None]:
        batches = []
        count = 0
        while left:
            verdict = memory.template
            if request.reads_shared:
                verdict = request.constraint.evaluate(self.template, job_context)
                if not verdict.satisfied:
                    break
            slots = 1 if scatter else verdict.fit(left)
            # Each node changes the counters for the next, so then they are taken one by one.
            wanted = 1 if request.reads_shared else left // slots
            room, limit = self._room_for(count + wanted, job_context)
            if room > count:
                if self.added + room > MAX_NEW_NODES:
                    raise UsageError(
                        f"jobs: {job_context.job!r} takes bucket {self._id!r} past"
                        f" {MAX_NEW_NODES:,} new nodes. Check the job's size, or give the bucket"
                        " max_nodes."
                    )
                batches.append(_Batch(room - count, slots, verdict))
                left -= (room - count) * slots
                verdict.draw(job_context, slots)
            if room < count + wanted:
                return batches, left, limit
            count = room
        return batches, left, None

    def _add(self, batch: _Batch, job_context: JobContext) -> list[tuple[int, int, Fit]]:
        assert self._headroom is not None
        self._headroom.charge(self._id, batch.nodes, job_context)
        self.added += batch.nodes
        nodes = self.open.nodes
        first = len(nodes)
        nodes += [self.template.blank() for _ in range(batch.nodes)]
        return [(index, batch.slots, batch.verdict) for index in range(first, len(nodes))]
