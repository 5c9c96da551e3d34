"""Constraints as immutable values: how they combine, and the questions asked of them.

`language.parse` makes them from data, and `leaves` has the single tests.
"""

import enum
from collections.abc import Iterable, Iterator
from typing import ClassVar, cast

import msgspec

from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.values import Number, show
from slurm_gcp.constraints.verdict import (
    HOLDS,
    SUCCESS,
    Consume,
    Draw,
    Effect,
    Fit,
    failure,
    subject,
)

Needs = list[dict[str | None, Number]]
"""Alternatives, one of which a node must have available. The key None means "has no job"."""

_MAX_ALTERNATIVES = 16


class Trend(enum.IntEnum):
    """What can happen to a verdict as a node fills up."""

    FIXED = 0
    SHRINKS = 1
    VARIES = 2


class Constraint(msgspec.Struct, frozen=True, cache_hash=True):
    """A test of a node. A new kind needs only `evaluate`; the rest makes planning faster."""

    ranks: ClassVar[bool] = False
    """Whether its score counts towards a preference."""

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        """Test the node, changing nothing."""
        raise NotImplementedError

    def trend(self) -> Trend:
        return Trend.VARIES

    def needs(self) -> Needs:
        """Say what a node must have for this to hold. Saying too little is safe."""
        return [{}]

    def terms(self) -> "tuple[Constraint, ...]":
        """Return the top-level conjunction, looking through nested `and`."""
        return (self,)

    def walk(self) -> "Iterator[Constraint]":
        yield self


class _Combinator(Constraint, frozen=True):
    children: tuple[Constraint, ...]

    def __str__(self) -> str:
        return f"{type(self).__name__.lower()}({', '.join(map(str, self.children))})"

    def trend(self) -> Trend:
        # When one child stops holding, the whole can begin to, or can switch to a roomier branch.
        fixed = all(child.trend() is Trend.FIXED for child in self.children)
        return Trend.FIXED if fixed else Trend.VARIES

    def walk(self) -> Iterator[Constraint]:
        yield self
        for child in self.children:
            yield from child.walk()


class And(_Combinator, frozen=True):
    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        slots = None
        effects: list[Effect] = []
        for child in self.children:
            verdict = child.evaluate(node, job_context)
            if verdict.status != SUCCESS:
                return verdict
            effects += verdict.effects
            if verdict.slots is not None and (slots is None or verdict.slots < slots):
                slots = verdict.slots
        verdict = Fit(SUCCESS, (), 1, slots, tuple(effects))
        return _added_up(verdict, node, job_context) if len(effects) > 1 else verdict

    def trend(self) -> Trend:
        return max([child.trend() for child in self.children], default=Trend.FIXED)

    def needs(self) -> Needs:
        needs: Needs = [{}]
        for child in self.children:
            more = child.needs()
            if more != [{}] and len(needs) * len(more) <= _MAX_ALTERNATIVES:
                needs = [_both(first, second) for first in needs for second in more]
        return needs

    def terms(self) -> tuple[Constraint, ...]:
        return tuple([term for child in self.children for term in child.terms()])


class _Choice(_Combinator, frozen=True):
    def needs(self) -> Needs:
        needs = [need for child in self.children for need in child.needs()]
        return needs if len(needs) <= _MAX_ALTERNATIVES else [{}]


class Or(_Choice, frozen=True):
    ranks = True

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        failed = []
        for index, child in enumerate(self.children):
            verdict = child.evaluate(node, job_context)
            if verdict.satisfied:
                return msgspec.structs.replace(verdict, score=len(self.children) - index)
            failed.append(verdict)
        return _none_holds(failed)


class Xor(_Choice, frozen=True):
    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        verdicts = [child.evaluate(node, job_context) for child in self.children]
        holding = [index for index, verdict in enumerate(verdicts) if verdict.satisfied]
        if len(holding) > 1:
            first, second = (self.children[index] for index in holding[:2])
            return failure(
                "XORFailed", node, f"only one may hold, but both {first} and {second} do"
            )
        return verdicts[holding[0]] if holding else _none_holds(verdicts)


class Not(_Combinator, frozen=True):
    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        (child,) = self.children
        if child.evaluate(node, job_context).satisfied:
            return failure("not(success)", node, f"{child} holds, and must not")
        return HOLDS


def preference(constraint: Constraint, node: NodeProfile, job_context: JobContext) -> int:
    """Rank a node that satisfies the constraint: higher is better."""
    return sum(term.evaluate(node, job_context).score for term in constraint.terms() if term.ranks)


def obstacles(constraint: Constraint, node: NodeProfile, job_context: JobContext) -> list[Fit]:
    """Return the failure of every top-level term, where `evaluate` stops at the first."""
    verdicts = [(term, term.evaluate(node, job_context)) for term in constraint.terms()]
    together = And(tuple(term for term, verdict in verdicts if verdict.satisfied))
    every = [*(verdict for _, verdict in verdicts), together.evaluate(node, job_context)]
    return [verdict for verdict in every if not verdict.satisfied]


def objections(constraint: Constraint, node: NodeProfile) -> list[str]:
    """Return the reasons of all the obstacles, for a reader who knows which node is meant."""
    failures = obstacles(constraint, node, JobContext())
    return [reason.removeprefix(subject(node)) for fit in failures for reason in fit.reasons]


def take(constraint: Constraint, node: NodeProfile, job_context: JobContext, slots: int = 1) -> int:
    """Put up to `slots` slots on the node, and return how many. Zero means nothing changed."""
    if node.closed:
        return 0
    verdict = constraint.evaluate(node, job_context)
    taken = verdict.fit(slots)
    if taken:
        verdict.occupy(node, job_context.job, taken)
        verdict.draw(job_context, taken)
    return taken


def _both(
    first: dict[str | None, Number], second: dict[str | None, Number]
) -> dict[str | None, Number]:
    return first | {key: n + first.get(key, 0) if key else n for key, n in second.items()}


def _none_holds(verdicts: Iterable[Fit]) -> Fit:
    reasons = tuple(reason for verdict in verdicts for reason in verdict.reasons)
    return Fit("CompoundFailure", reasons, 0, 0)


def _added_up(verdict: Fit, node: NodeProfile, job_context: JobContext) -> Fit:
    """Bound the slots by the sum of what several children ask of one resource or counter."""
    consumed: dict[str, Number] = {}
    drawn: dict[str, list[Number]] = {}
    for effect in verdict.effects:
        if isinstance(effect, Consume):
            consumed[effect.resource] = consumed.get(effect.resource, 0) + effect.amount
        elif isinstance(effect, Draw):
            for counter in effect.counters:
                drawn.setdefault(counter, [0, 0])[effect.once] += effect.amount

    bounds = [] if verdict.slots is None else [verdict.slots]
    for resource, amount in consumed.items():
        left = cast(Number, node.available[resource])
        if left < amount:
            reason = f"{resource} is {show(left)}, less than the {show(amount)} wanted in all"
            return failure("InsufficientResource", node, reason)
        if amount:
            bounds.append(left // amount)
    for counter, (per_slot, once) in drawn.items():
        left = cast(Number, job_context.shared[counter])
        if left < per_slot + once:
            reason = (
                f"shared {counter} is {show(left)}, less than the {show(per_slot + once)} wanted"
            )
            return failure("SharedLimitReached", node, f"{reason} in all")
        if per_slot:
            bounds.append((left - once) // per_slot)
    return Fit(SUCCESS, (), 1, min(bounds, default=None), verdict.effects)
