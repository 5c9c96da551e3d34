"""The answer to "does this fit here?", and what taking slots then does."""

from typing import cast

import msgspec

from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.values import LONGEST_SHOWN, Number

SUCCESS = "success"


class Consume(msgspec.Struct, frozen=True, gc=False):
    resource: str
    amount: Number


class Draw(msgspec.Struct, frozen=True, gc=False):
    """Subtract from cluster-wide counters, for each slot or else once for the job."""

    counters: tuple[str, ...]
    amount: Number
    once: bool


class Copy(msgspec.Struct, frozen=True, gc=False):
    """Make the total of one resource available under another name."""

    name: str
    of: str


class Close(msgspec.Struct, frozen=True, gc=False):
    pass


Effect = Consume | Draw | Copy | Close


class Fit(msgspec.Struct, frozen=True, gc=False):
    """`slots` is how many copies of the request fit now, or None for any number."""

    status: str = SUCCESS
    reasons: tuple[str, ...] = ()
    score: int = 1
    slots: int | None = None
    effects: tuple[Effect, ...] = ()

    @property
    def satisfied(self) -> bool:
        return self.status == SUCCESS

    def fit(self, wanted: int) -> int:
        return wanted if self.slots is None or self.slots > wanted else self.slots

    def occupy(self, node: NodeProfile, job: str, slots: int) -> None:
        """Apply the effects of `slots` slots to the node."""
        available = node.available
        copied: set[str] = set()
        for effect in self.effects:
            if isinstance(effect, Consume):
                # A copy starts each slot afresh, so that only the last slot's use shows.
                times = 1 if effect.resource in copied else slots
                left = available[effect.resource]
                if isinstance(left, Number):
                    available[effect.resource] = left - effect.amount * times
            elif isinstance(effect, Copy):
                available[effect.name] = node.resources[effect.of]
                copied.add(effect.name)
            elif isinstance(effect, Close):
                node.closed = True
        node.jobs.add(job)

    def draw(self, job_context: JobContext, slots: int) -> None:
        """Apply the effects of `slots` slots to the cluster-wide counters."""
        paid = []
        for effect in self.effects:
            if isinstance(effect, Draw):
                amount = effect.amount if effect.once else effect.amount * slots
                for counter in effect.counters:
                    job_context.shared[counter] = cast(Number, job_context.shared[counter]) - amount
                if effect.once:
                    paid.append(effect)
        if paid:
            job_context.paid = job_context.paid.union(paid)


HOLDS = Fit()


def failure(status: str, node: NodeProfile, reason: str) -> Fit:
    return Fit(status, (subject(node) + reason,), 0, 0)


def subject(node: NodeProfile) -> str:
    """Return how each reason about this node begins."""
    return f"{node.label[:LONGEST_SHOWN]}: "
