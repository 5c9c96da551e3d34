"""Answer a question from one saved object, with no cluster or configuration.

Each reader takes decoded JSON and returns what JSON can hold. Malformed input is a UsageError.
"""

import re
from typing import Any, TypeVar

import msgspec

from slurm_gcp.constraints.hints import hints
from slurm_gcp.constraints.language import parse
from slurm_gcp.constraints.node import JobContext
from slurm_gcp.constraints.tree import take
from slurm_gcp.constraints.values import plain, quote
from slurm_gcp.model.errors import UsageError
from slurm_gcp.policy.forecast.inputs import Demand, NodeSpec, Record, read_values
from slurm_gcp.policy.reclaim_order import Finite, Task, rank

_T = TypeVar("_T")

_REMARKS = frozenset({"id", "note", "origin", "expect"})
_VERBATIM = frozenset({"constraint", "constraints", "resources", "available", "shared", "metadata"})
_RECORD_DEPTH = 4
_LOCATION = re.compile(r"(.*) - at `\$\.?(.*)`", re.DOTALL)


class _Match(Record, frozen=True):
    constraint: Any = None
    node: NodeSpec | None = None
    job: str | int = ""
    shared: dict[str, Any] | None = None


class _Reclaim(Record, frozen=True):
    now: Finite
    nodes: tuple[str, ...]
    tasks: tuple[Task, ...] = ()


def match_snapshot(data: object) -> dict[str, object]:
    """Test a constraint on a node. A malformed constraint raises InvalidConstraint."""
    case = _convert(data, _Match)
    constraint = parse(case.constraint)
    if case.node is None:
        raise UsageError("snapshot: node is missing. Give the node to try the constraint on.")
    node = case.node.to_node("node")
    job_context = JobContext(str(case.job), read_values(case.shared or {}, "shared"))
    verdict = constraint.evaluate(node, job_context)
    answer: dict[str, object] = {
        "satisfied": verdict.satisfied,
        "status": verdict.status,
        "hints": hints(constraint, [node]),
    }
    if not verdict.satisfied:
        return answer | {"reasons": list(verdict.reasons)}

    before = dict(node.available)
    take(constraint, node, job_context)
    changed = {k: v for k, v in node.available.items() if k not in before or before[k] != v}
    after: dict[str, object] = {
        "available": {resource: plain(value) for resource, value in changed.items()},
        "closed": node.closed,
    }
    if case.shared is not None:
        after["shared"] = {name: plain(value) for name, value in job_context.shared.items()}
    return answer | {"score": verdict.score, "slots": verdict.slots, "after": after}


def read_demand(data: object) -> Demand:
    return _convert(data, Demand)


def write_demand(demand: Demand) -> dict[str, object]:
    """Return what `read_demand` reads back as the same demand."""
    return msgspec.json.decode(msgspec.json.encode(demand), type=dict[str, object])


def reclaim_snapshot(data: object) -> dict[str, object]:
    case = _convert(data, _Reclaim)
    return dict(rank(case.nodes, case.tasks, case.now)._asdict())


def _convert(data: object, kind: type[_T]) -> _T:
    if not isinstance(data, dict):
        raise UsageError(f"snapshot: expected one object, not {quote(data)}.")
    if "cases" in data:
        raise UsageError("snapshot: this is a file of cases. Give one object from its `cases`.")
    fields = {key: value for key, value in data.items() if key not in _REMARKS}
    try:
        return msgspec.convert(_without_nulls(fields, _RECORD_DEPTH), kind, strict=False)
    except msgspec.ValidationError as error:
        located = _LOCATION.fullmatch(str(error))
        problem, path = located.groups() if located else (error, "snapshot")
        raise UsageError(f"{path}: {problem}.") from None


def _without_nulls(data: object, depth: int) -> object:
    """Take null for an absent field. Inside resources and constraints it stays a value."""
    if depth and isinstance(data, list):
        return [_without_nulls(item, depth - 1) for item in data]
    if depth and isinstance(data, dict):
        return {
            key: value if key in _VERBATIM else _without_nulls(value, depth - 1)
            for key, value in data.items()
            if value is not None
        }
    return data
