"""The single tests of the constraint language. Each prints much as it was written."""

from fnmatch import fnmatchcase
from fractions import Fraction

import msgspec

from slurm_gcp.constraints.node import JobContext, NodeProfile
from slurm_gcp.constraints.tree import Constraint, Needs, Trend
from slurm_gcp.constraints.values import LONGEST_SHOWN, Number, Value, is_number, show, show_size
from slurm_gcp.constraints.verdict import (
    HOLDS,
    SUCCESS,
    Close,
    Consume,
    Copy,
    Draw,
    Fit,
    failure,
)


def _show(key: str, value: Value) -> str:
    return show_size(value) if key == "mem" and is_number(value) else show(value)


class Exactly(msgspec.Struct, frozen=True, gc=False):
    """A value to equal. It records whether it is a boolean, since Python takes True for 1."""

    value: Value
    boolean: bool

    def matches(self, actual: Value) -> bool:
        return actual == self.value and isinstance(actual, bool) == self.boolean


class Pattern(msgspec.Struct, frozen=True, gc=False):
    value: str

    def matches(self, actual: Value) -> bool:
        return isinstance(actual, str) and fnmatchcase(actual, self.value)


class _Fixed(Constraint, frozen=True):
    def trend(self) -> Trend:
        return Trend.FIXED


class Minimum(Constraint, frozen=True):
    resource: str
    amount: Number
    is_size: bool = False

    def __str__(self) -> str:
        return f"{self.resource}: {self._show(self.amount)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        left = node.available.get(self.resource)
        if is_number(left) and left >= self.amount:
            slots = left // self.amount if self.amount else None
            return Fit(SUCCESS, (), 1, slots, (Consume(self.resource, self.amount),))
        wanted = f"wanted at least {self._show(self.amount)}"
        if self.resource not in node.available:
            return failure("UndefinedResource", node, f"has no {self.resource}; {wanted}")
        reason = f"{self.resource} is {self._show(left)}; {wanted}"
        return failure("InsufficientResource", node, reason)

    def trend(self) -> Trend:
        return Trend.SHRINKS

    def needs(self) -> Needs:
        return [{self.resource: self.amount}]

    def _show(self, value: Value) -> str:
        return (
            show_size(value) if self.is_size and is_number(value) else _show(self.resource, value)
        )


class _Options(_Fixed, frozen=True):
    ranks = True

    key: str
    options: tuple[Exactly | Pattern, ...]

    def __str__(self) -> str:
        return f"{self.key}: {self._wanted()}"

    def _match(self, node: NodeProfile, actual: Value) -> Fit:
        for index, option in enumerate(self.options):
            if option.matches(actual):
                return Fit(SUCCESS, (), len(self.options) - index)
        reason = f"{self.key} is {_show(self.key, actual)}; wanted {self._wanted()}"
        return failure("InvalidOption", node, reason)

    def _wanted(self) -> str:
        values = [_show(self.key, option.value) for option in self.options]
        return " or ".join(values) or "one of no values"


class ResourceIn(_Options, frozen=True):
    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        if self.key not in node.available:
            return failure("UndefinedResource", node, f"has no {self.key}; wanted {self._wanted()}")
        return self._match(node, node.available[self.key])

    def trend(self) -> Trend:
        consumable = any(is_number(option.value) for option in self.options)
        return Trend.VARIES if consumable else Trend.FIXED


class PropertyIn(_Options, frozen=True):
    attribute: str

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        return self._match(node, getattr(node, self.attribute))


class _NeedsNoJob(Constraint, frozen=True):
    def trend(self) -> Trend:
        return Trend.SHRINKS

    def needs(self) -> Needs:
        return [{None: 1}]

    def _taken(self, status: str, node: NodeProfile) -> Fit:
        actual = f"has {len(node.jobs):,} jobs" if node.jobs else "is closed"
        if len(node.jobs) == 1:
            actual = f"has job {min(node.jobs)[:LONGEST_SHOWN]}"
        return failure(status, node, f"{actual}; wanted {self}")


class Exclusive(_NeedsNoJob, frozen=True):
    """One slot has the node to itself, or with `whole_job` all the slots of one job do."""

    whole_job: bool

    def __str__(self) -> str:
        return "exclusive_task" if self.whole_job else "exclusive"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        if (node.jobs or node.closed) and not (self.whole_job and job_context.job in node.jobs):
            return self._taken("ExclusiveRequirementFailed", node)
        return Fit(SUCCESS, (), 1, None if self.whole_job else 1, (Close(),))


class Unallocated(_NeedsNoJob, frozen=True):
    def __str__(self) -> str:
        return "unallocated"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        return self._taken("AlreadyAllocated", node) if node.jobs else HOLDS


class InPlacementGroup(_Fixed, frozen=True):
    wanted: bool

    def __str__(self) -> str:
        return f"in-a-placement-group: {show(self.wanted)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        if node.colocated == self.wanted:
            return HOLDS
        status = "NotInAPlacementGroup" if self.wanted else "InAPlacementGroup"
        reason = f"placement_group is {show(node.placement_group)}; wanted {self}"
        return failure(status, node, reason)


class Never(_Fixed, frozen=True):
    reason: str

    def __str__(self) -> str:
        return f"never: {show(self.reason)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        return failure("Never", node, self.reason)


class Alias(_Fixed, frozen=True):
    name: str
    of: str

    def __str__(self) -> str:
        return f"alias {self.name} of {self.of}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        if self.of not in node.resources:
            return failure("MissingResourceForAlias", node, f"has no {self.of}; wanted {self}")
        return Fit(effects=(Copy(self.name, self.of),))


class MemoryPerCore(_Fixed, frozen=True):
    above: Number

    def __str__(self) -> str:
        return f"memory-per-core: {show_size(self.above)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        actual = Fraction(node.memory, node.vcpu_count) if node.vcpu_count else 0
        if actual > self.above:
            return HOLDS
        reason = f"memory-per-core is {show_size(actual)}; wanted over {show_size(self.above)}"
        return failure("InsufficientMemoryPerCore", node, reason)


class Shared(Constraint, frozen=True):
    draw: Draw

    def __str__(self) -> str:
        return f"shared {show(self.draw.counters)}: {show(self.draw.amount)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        if self.draw in job_context.paid:
            return HOLDS
        amount = self.draw.amount
        bounds = []
        for counter in self.draw.counters:
            left = job_context.shared.get(counter)
            if not is_number(left) or left < amount:
                reason = f"shared {counter} is {show(left)}; wanted at least {show(amount)}"
                return failure("SharedLimitReached", node, reason)
            if amount and not self.draw.once:
                bounds.append(left // amount)
        return Fit(slots=min(bounds, default=None), effects=(self.draw,))


class SharedValue(Constraint, frozen=True):
    name: str
    equals: Exactly

    def __str__(self) -> str:
        return f"shared {self.name}: {show(self.equals.value)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        known = self.name in job_context.shared
        if known and self.equals.matches(job_context.shared[self.name]):
            return HOLDS
        actual = show(job_context.shared[self.name]) if known else "not set"
        reason = f"shared {self.name} is {actual}; wanted {show(self.equals.value)}"
        return failure("InvalidSharedValue", node, reason)


class Backoff(_Fixed, frozen=True):
    seconds: Number

    def __str__(self) -> str:
        return f"capacity-failure-backoff: {show(self.seconds)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        age = node.last_capacity_failure
        if age is None or age >= self.seconds:
            return HOLDS
        reason = f"ran out of stock {show(age)} s ago; wanted {self}"
        return failure("CapacityFailureBackoff", node, reason)


class AccessRule(msgspec.Struct, frozen=True):
    """One kind of access list. A node's `resource` replaces the constraint's own list."""

    key: str
    resource: str
    status: str
    allows: bool


ACCESS_RULES = (
    AccessRule("allow-user", "owner", "InvalidUser", allows=True),
    AccessRule("deny-user", "xowner", "ExcludedUser", allows=False),
    AccessRule("allow-project", "project", "InvalidUser", allows=True),
    AccessRule("deny-project", "xproject", "ExcludedProject", allows=False),
)


class Access(_Fixed, frozen=True):
    rule: AccessRule
    who: str
    names: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.rule.key}: {show(self.who)}"

    def evaluate(self, node: NodeProfile, job_context: JobContext) -> Fit:
        rule = self.rule
        listed = node.available.get(rule.resource, self.names)
        names = listed if isinstance(listed, tuple) else (listed,)
        if (self.who in names) == rule.allows:
            return HOLDS
        verb = "is not" if rule.allows else "is"
        reason = f"{show(self.who)} {verb} in the {rule.key} list {show(names)}"
        return failure(rule.status, node, reason)
