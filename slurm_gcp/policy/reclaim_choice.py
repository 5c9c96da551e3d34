"""From what must be given back to the nodes that are, and the jobs that this touches."""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cmp_to_key
from itertools import product
from typing import Any, NamedTuple

from more_itertools import flatten, map_reduce

from slurm_gcp.config.schema import Reclaim
from slurm_gcp.model.cluster import Job
from slurm_gcp.policy.reclaim_order import Task, rank


class Goal(NamedTuple):
    """Shed `excess` of a resource. `amounts` has what each node within reach would shed."""

    name: str
    resource: str
    excess: int
    amounts: Mapping[str, int]

    def short_after(self, nodes: Iterable[str]) -> int:
        return max(0, self.excess - sum(self.amounts.get(node, 0) for node in nodes))


class Work:
    """The jobs that are on nodes. The parts of a heterogeneous job stand and fall together."""

    def __init__(self, jobs: Iterable[Job], opened: Reclaim, *, one_scale: bool = False) -> None:
        placed = [job for job in jobs if job.holds_nodes or job.state == "COMPLETING"]
        self._one_scale = one_scale
        self._parts = map_reduce(placed, lambda job: job.whole_id)
        self._on = map_reduce(
            ((node, job) for job in placed for node in job.nodes),
            lambda pair: pair[0],
            lambda pair: pair[1],
        )
        self._protection = {
            job.whole_id: f"job {job.handle} {why}"
            for job in placed
            if job.holds_nodes and (why := _protection(job, opened))
        }

    def jobs_on(self, nodes: Iterable[str]) -> list[Job]:
        """Return the jobs that the loss of these nodes would end, each once."""
        ids = {j.whole_id: None for n in nodes for j in self._on.get(n, ()) if j.holds_nodes}
        return [part for number in ids for part in self._parts[number]]

    def protection(self, node: str) -> str | None:
        """Say why the node must not be taken, if one of its jobs is protected."""
        reasons = (self._protection.get(job.whole_id) for job in self.jobs_on([node]))
        return next(filter(None, reasons), None)

    def tasks(self, node: str, ended: Collection[int]) -> list[Task]:
        return [
            Task(
                node=node,
                state=_task_state(job),
                group="" if self._one_scale else job.partition,
                priority=job.priority,
                preemptible=job.whole_id not in self._protection,
                controller=job.batch_host == node,
                started=None if job.state == "CONFIGURING" else job.started,
            )
            for job in self._on.get(node, ())
            if job.whole_id not in ended
        ]


def node_seconds(job: Job, now: float) -> int:
    """Return the work that is lost if the job starts again."""
    if job.started is None or job.state == "CONFIGURING":
        return 0
    return round(max(0, now - job.started)) * len(job.nodes)


def choose(
    goals: Sequence[Goal],
    candidates: Collection[str],
    work: Work,
    now: float,
    first: Collection[str] = (),
) -> list[str]:
    """Meet the goals in turn, cheapest loss first. A node counts towards each that it is under.

    Candidates that are in `first` go before all others, whatever they cost.
    """
    chosen: list[str] = []
    for goal, among in product(goals, (set(candidates).intersection(first), candidates)):
        left = goal.short_after(chosen)
        useful = {node for node in among if goal.amounts.get(node)}.difference(chosen)
        order = _cheapest_first(useful, {j.whole_id for j in work.jobs_on(chosen)}, work, now)
        while left > 0 and (node := next(order, None)):
            chosen.append(node)
            left -= goal.amounts[node]
    return chosen


def _cheapest_first(nodes: set[str], ended: set[int], work: Work, now: float) -> Iterator[str]:
    """Yield the nodes, each the cheapest once the jobs of those before it have ended.

    Ranking all of them after every choice takes minutes for thousands. So only the nodes that
    lost a job are moved, unless the scale of some group's priorities has changed too.
    """
    tasks = {node: work.tasks(node, ended) for node in nodes}
    while order := rank(tasks, flatten(tasks.values()), now).order:
        active = _active(tasks.values())
        priorities = map_reduce(
            active, lambda task: task.group, lambda task: task.priority, Counter
        )
        highest = {group: max(counts) for group, counts in priorities.items()}
        by_loss = _loss_key(tasks, highest, now)
        while order and (len(highest) < 2 or all(priorities[g][p] for g, p in highest.items())):
            node = order.pop(0)
            yield node
            jobs = [job for job in work.jobs_on([node]) if job.whole_id not in ended]
            ended.update(job.whole_id for job in jobs)
            touched = {other for job in jobs for other in job.nodes if other in tasks} - {node}
            for task in _active([tasks.pop(node), *(tasks[other] for other in touched)]):
                priorities[task.group][task.priority] -= 1
            tasks |= {other: work.tasks(other, ended) for other in touched}
            for task in _active(tasks[other] for other in touched):
                priorities[task.group][task.priority] += 1
            movable = {other for other in touched if not work.protection(other)}
            order = [other for other in order if other not in movable] if movable else order
            for other in movable:
                insort(order, other, key=by_loss)


def _loss_key(
    tasks: Mapping[str, list[Task]], highest: Mapping[str, float], now: float
) -> Callable[[str], Any]:
    """Return a sort key that orders any two nodes as they would rank among all."""
    # A protected task is never ranked, but sets the scale of its group.
    scale = [Task(node="", state="running", group=g, priority=p) for g, p in highest.items()]

    def compare(one: str, other: str) -> int:
        ranking = rank(("", one, other), [*scale, *tasks[one], *tasks[other]], now)
        return -1 if ranking.order.index(one) < ranking.order.index(other) else 1

    return cmp_to_key(compare)


def _active(tasks: Iterable[list[Task]]) -> Iterator[Task]:
    return (task for some in tasks for task in some if task.state != "ending")


def _task_state(job: Job) -> str:
    return {"CONFIGURING": "starting", "COMPLETING": "ending"}.get(job.state, "running")


def _protection(job: Job, opened: Reclaim) -> str | None:
    if not job.batch:
        return "is interactive"
    if not job.may_requeue:
        return "cannot be requeued"
    listed = job.partition in opened.partitions or job.qos.lower() in map(str.lower, opened.qos)
    if (opened.partitions or opened.qos) and not listed:
        return "is in no partition or QOS that `reclaim` lists"
    return None
