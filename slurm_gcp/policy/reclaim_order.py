"""Which nodes to give back first: those whose loss costs least."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Annotated, NamedTuple

import msgspec

from slurm_gcp.constraints.values import Number, exact

Finite = int | Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]

_ACTIVE = frozenset({"launched", "starting", "running"})


class Task(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One job on one node. Priorities compare only within a group."""

    node: str
    state: str
    group: str = ""
    priority: Finite = 0
    preemptible: bool = False
    controller: bool = False
    started: Finite | None = None


class Ranking(NamedTuple):
    """`order` has the first node to give back first. `excluded` nodes run protected work."""

    order: list[str]
    excluded: list[str]


class _Loss(NamedTuple):
    """What giving a node back would cost, most telling first."""

    has_tasks: bool
    controllers: int
    tasks: int
    weight: Number
    mean_runtime: Number


def rank(nodes: Iterable[str], tasks: Iterable[Task], now: float) -> Ranking:
    """Order the candidate nodes. The order of the input makes no difference."""
    active: dict[str, list[Task]] = {node: [] for node in nodes}
    with_tasks = set()
    for task in tasks:
        with_tasks.add(task.node)
        if task.node in active and task.state.lower() in _ACTIVE:
            active[task.node].append(task)

    scales = _scales(task for on_node in active.values() for task in on_node)
    losses = {
        node: _loss(node in with_tasks, on_node, scales, exact(now))
        for node, on_node in active.items()
        if all(task.preemptible for task in on_node)
    }
    order = sorted(losses, key=lambda node: (losses[node], node))
    return Ranking(order, sorted(active.keys() - losses.keys()))


def _scales(tasks: Iterable[Task]) -> dict[str, Number]:
    """Return the factor that brings each group's priorities to one scale."""
    highest: dict[str, Number] = {}
    for task in tasks:
        priority = exact(task.priority)
        highest[task.group] = max(priority, highest.get(task.group, priority))
    overall = max(highest.values(), default=0)
    return {group: Fraction(overall, top) if top else 0 for group, top in highest.items()}


def _loss(
    has_tasks: bool, active: Sequence[Task], scales: Mapping[str, Number], now: Number
) -> _Loss:
    runtime = sum(max(0, now - exact(task.started)) for task in active if task.started is not None)
    return _Loss(
        has_tasks,
        controllers=sum(task.controller for task in active),
        tasks=len(active),
        weight=sum(exact(task.priority) * scales[task.group] for task in active),
        mean_runtime=Fraction(runtime, len(active)) if active else 0,
    )
