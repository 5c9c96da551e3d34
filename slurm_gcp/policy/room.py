"""Sharing out the room under the limits among the pending jobs. Pure.

A job whose limit is short of room may use only the VMs that are charged to that limit, and as many
powered-down nodes as there is room for. To Slurm those look like a small cluster, and its own
priorities decide who runs there. The first job that must wait for several nodes has them set aside,
because Slurm's backfill would let jobs with no time limit pass it for ever.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from more_itertools import flatten, map_reduce

from slurm_gcp.model.cluster import Job
from slurm_gcp.model.launch import Failure, Kept
from slurm_gcp.model.limit_scopes import LimitScope, ancestors
from slurm_gcp.policy import blocks, charges
from slurm_gcp.policy.refusal import over_limit

Resources = Mapping[str, int]
Levels = frozenset[LimitScope]

# A job that goes ahead of another needs this long too, for its VM to boot and to be deleted.
_BACKFILL_MARGIN = 600


class Option(NamedTuple):
    """A nodeset that could run a job, who would pay, and how many of its nodes that takes."""

    nodeset: str
    scope: LimitScope
    nodes: int


@dataclass(frozen=True)
class Demand:
    """A pending job, or the like tasks of an array."""

    job: Job
    # The one that Slurm is likeliest to choose comes first.
    options: tuple[Option, ...]
    tasks: int = 1
    # False while it waits for something else, such as a dependency.
    runnable: bool = True
    required: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()
    # Nodesets that it must stay off whatever the limits say, and why.
    barred: Mapping[str, Failure] = field(default_factory=dict)
    # If its partition has blocks: how many nodes make one.
    block_size: int = 0

    @cached_property
    def open_options(self) -> list[Option]:
        return [option for option in self.options if option.nodeset not in self.barred]

    def may_use(self, node: str, option: Option) -> bool:
        names_every_node = len(self.required) >= option.nodes
        return node in self.required if names_every_node else node not in self.excluded


class Charged(NamedTuple):
    """A node that has a VM, or is getting one."""

    scope: LimitScope
    resources: Resources
    idle: bool = False
    # A static node's VM is there whoever runs on it, so every job may.
    open_to_all: bool = False
    # How many seconds its jobs' time limits still allow, or 0 if they have none.
    busy_for: float = 0


@dataclass(frozen=True)
class Supply:
    maxima: Mapping[LimitScope, Resources]
    # By nodeset: what a new VM counts for, every node, and those that have a VM or could get one.
    charge: Mapping[str, Resources]
    nodes: Mapping[str, Collection[str]]
    charged: Mapping[str, Mapping[str, Charged]]
    # In the order in which to hand them out.
    free: Mapping[str, Sequence[str]]
    currency: str = "USD"


class Ruling(NamedTuple):
    demand: Demand
    # The nodes to keep it off. With none, nothing of ours is in its way.
    excluded: frozenset[str] = frozenset()
    # How many nodes that leaves it, in the nodesets that could run it, and whether that is too few.
    allowed: int = 0
    blocked: bool = False
    # Why some of it cannot start now, and in which nodeset.
    failure: Failure | None = None
    nodeset: str = ""


class _SetAside(NamedTuple):
    """Nodes that the jobs after this place in the queue must leave, unless they end in time."""

    place: int
    nodes: frozenset[str]
    needed_in: float


class RoomPlan(NamedTuple):
    rulings: list[Ruling]
    kept: list[Kept]
    # Idle VMs that take up room which a job cannot do without.
    in_the_way: list[str]


def plan(demands: Iterable[Demand], supply: Supply) -> RoomPlan:
    ranked = sorted(demands, key=lambda demand: (not demand.runnable, demand.job.rank))
    return _Sharing(ranked, supply).run()


class _Sharing:
    def __init__(self, demands: Sequence[Demand], supply: Supply) -> None:
        self._demands, self._supply = demands, supply
        self._used: dict[LimitScope, Counter[str]] = defaultdict(Counter)
        self._granted: dict[LimitScope, Counter[str]] = defaultdict(Counter)
        # By nodeset and payer, the nodes with a VM or a grant. None stands for everybody.
        self._pools: dict[str, dict[LimitScope | None, list[str]]] = {}
        for nodeset, charged in supply.charged.items():
            pools = self._pools[nodeset] = defaultdict(list)
            for node, vm in charged.items():
                pools[None if vm.open_to_all else vm.scope].append(node)
                for level in ancestors(vm.scope):
                    self._used[level].update(vm.resources)
        self._free = {nodeset: dict.fromkeys(nodes) for nodeset, nodes in supply.free.items()}
        self._unclaimed = {name: dict(charged) for name, charged in supply.charged.items()}
        self._idle = {
            name: [node for node, vm in charged.items() if vm.idle]
            for name, charged in supply.charged.items()
        }
        # Levels whose remaining room is kept for one job, and the nodes that later jobs must leave.
        self._closed: set[LimitScope] = set()
        self._set_aside: list[_SetAside] = []
        self._waiting: set[tuple[str, Levels]] = set()
        self._kept: list[Kept] = []
        self._in_the_way: list[str] = []
        self._exclusions: dict[tuple[object, ...], frozenset[str]] = {}

    def run(self) -> RoomPlan:
        too_large = self._too_large()
        short = self._short_levels(d for d in self._demands if d.job.id not in too_large)
        binding, failures = [], []
        for place, demand in enumerate(self._demands):
            failure = too_large.get(demand.job.id)
            levels = frozenset(
                level
                for option in demand.open_options
                for level in ancestors(option.scope)
                if level in (self._supply.maxima if failure else short)
            )
            binding.append(levels)
            failures.append(failure or (self._serve(place, demand, levels) if levels else None))
        rulings = map(self._ruling, range(len(binding)), self._demands, binding, failures)
        return RoomPlan(list(rulings), self._kept, self._in_the_way)

    def _too_large(self) -> dict[int, Failure]:
        """Return the jobs that some limit would refuse even if nothing else ran."""
        found: dict[int, Failure] = {}
        ours = (demand for demand in self._demands if demand.open_options)
        for parts in map_reduce(ours, lambda demand: demand.job.whole_id).values():
            others = [demand.open_options[0] for demand in parts[1:]]
            failures = [self._exceeded([option, *others]) for option in parts[0].open_options]
            if failures[0] and all(failures):
                found |= {demand.job.id: failures[0] for demand in parts}
        return found

    def _exceeded(self, options: Sequence[Option]) -> Failure | None:
        for level, maxima in self._limits(options[0].scope):
            inside = (option for option in options if level in ancestors(option.scope))
            asked = charges.total(self._charge(option.nodeset, option.nodes) for option in inside)
            for resource, maximum in maxima.items():
                if asked.get(resource, 0) > maximum:
                    used = self._used[level][resource]
                    return over_limit(
                        level,
                        resource,
                        maximum,
                        used,
                        asked[resource],
                        currency=self._supply.currency,
                    )
        return None

    def _short_levels(self, demands: Iterable[Demand]) -> set[LimitScope]:
        """Return the limits that lack room for all that is pending under them."""
        wanted: Counter[tuple[LimitScope, str]] = Counter()
        for demand in demands:
            for nodeset, scope, nodes in demand.open_options[:1]:
                for level, _ in self._limits(scope):
                    wanted[level, nodeset] += demand.tasks * max(nodes, demand.job.saved.nodes)
        asked: dict[LimitScope, Counter[str]] = defaultdict(Counter)
        for (level, nodeset), count in wanted.items():
            pools = self._pools[nodeset].items()
            have = sum(
                len(nodes) for scope, nodes in pools if not scope or level in ancestors(scope)
            )
            room_in_nodeset = len(self._supply.nodes[nodeset]) - have
            asked[level].update(self._charge(nodeset, min(count, room_in_nodeset)))
        return {
            level
            for level, amounts in asked.items()
            for resource, maximum in self._supply.maxima[level].items()
            if amounts[resource] and self._used[level][resource] + amounts[resource] > maximum
        }

    def _serve(self, place: int, demand: Demand, levels: Levels) -> Failure | None:
        """Find nodes for a job: idle VMs, then new ones. Return why it must wait, if it must."""
        demand, elsewhere = self._kept_to_blocks(demand, levels)
        first = demand.open_options[0]
        options = [option for option in demand.open_options if option.nodes <= first.nodes]
        wanted = demand.tasks * max(first.nodes, demand.job.saved.nodes)
        mine: dict[Option, list[str]] = {option: [] for option in options}

        def lacking(goal: int) -> int:
            return max(0, goal - sum(map(len, mine.values())))

        for option in options:
            mine[option] += self._grant(option, demand.required)
        for option in options:
            mine[option] += self._claim(option, demand, levels, lacking(wanted), idle_only=True)
        for option in options:
            free = (node for node in self._free[option.nodeset] if demand.may_use(node, option))
            room = min(self._room_for(option), lacking(wanted))
            mine[option] += self._grant(option, list(islice(free, room)))
        unplaced = any(node in self._free[o.nodeset] for o in options for node in demand.required)
        short = lacking(first.nodes) or unplaced
        failure = (
            self._lack_of_room(first, short or first.nodes) if lacking(wanted) or short else None
        )
        if demand.runnable and short and failure and (first.nodeset, levels) not in self._waiting:
            # Slurm will order the jobs behind this one.
            self._waiting.add((first.nodeset, levels))
            for option in options:
                mine[option] += self._claim(option, demand, levels, lacking(first.nodes))
            usable = sum(
                self._count_usable(option.nodeset, levels, elsewhere) for option in options
            )
            together = first.nodes + self._taken_by_other_parts(demand)
            missing = lacking(first.nodes) or 1 if usable < together or unplaced else 0
            leaving = self._make_room(demand, levels, missing, options) if missing else []
            if together > 1 or leaving:
                self._set_nodes_aside(place, [*leaving, *flatten(mine.values())])
            mine[first] += islice(self._free[first.nodeset], missing)
        if demand.runnable:
            job = demand.job
            self._kept += (
                Kept(job.id, job.rank, option.nodeset, option.scope, tuple(nodes))
                for option, nodes in mine.items()
                if nodes
            )
        return failure

    def _kept_to_blocks(self, demand: Demand, levels: Levels) -> tuple[Demand, frozenset[str]]:
        """Room that is spread over too many blocks is of no use. Also return the other nodes."""
        option = demand.open_options[0]
        if not demand.block_size or option.nodes < 2 or demand.required:
            return demand, frozenset()
        vms = {
            node: vm
            for node, vm in self._unclaimed[option.nodeset].items()
            if node not in demand.excluded
            if vm.open_to_all or levels.issubset(ancestors(vm.scope))
        }
        chosen = blocks.choose(
            demand.block_size,
            option.nodes,
            idle=[node for node, vm in vms.items() if vm.idle],
            busy=[node for node, vm in vms.items() if not vm.idle],
            off=self._free[option.nodeset].keys() - demand.excluded,
        )
        elsewhere = frozenset(self._supply.nodes[option.nodeset] if chosen else ()) - chosen
        return replace(demand, excluded=demand.excluded | elsewhere), elsewhere

    def _taken_by_other_parts(self, demand: Demand) -> int:
        """Return how many nodes the other parts of a heterogeneous job want in the same nodeset."""
        if not demand.job.het_id:
            return 0
        return sum(
            option.nodes
            for other in self._demands
            if other.job.het_id == demand.job.het_id and other is not demand
            for option in other.open_options[:1]
            if option.nodeset == demand.open_options[0].nodeset
        )

    def _claim(
        self, option: Option, demand: Demand, levels: Levels, count: int, *, idle_only: bool = False
    ) -> list[str]:
        """Take VMs that no earlier job counts on."""
        unclaimed = self._unclaimed[option.nodeset]
        idle = self._idle[option.nodeset]
        if idle_only and (option.nodeset, levels) in self._waiting:
            return []
        usable = (
            node
            for node in (idle if idle_only else unclaimed)
            if (vm := unclaimed.get(node)) and demand.may_use(node, option)
            if vm.open_to_all or levels.issubset(ancestors(vm.scope))
        )
        found = list(islice(usable, count))
        for node in found:
            del unclaimed[node]
        if found:
            idle[:] = filter(unclaimed.__contains__, idle)
        return found

    def _grant(self, option: Option, nodes: Iterable[str]) -> list[str]:
        free = self._free[option.nodeset]
        granted = [node for node in nodes if node in free][: self._room_for(option)]
        for node in granted:
            del free[node]
        self._pools[option.nodeset][option.scope] += granted
        for level in ancestors(option.scope) if granted else ():
            self._granted[level].update(self._charge(option.nodeset, len(granted)))
        return granted

    def _make_room(
        self, demand: Demand, levels: Levels, count: int, options: Sequence[Option]
    ) -> list[str]:
        """Return VMs that the job cannot use, and that must go before it can have more nodes."""
        option = demand.open_options[0]
        asked, usable = self._charge(option.nodeset, count), {other.nodeset for other in options}
        leaving: list[str] = []
        for level, maxima in self._limits(option.scope):
            excess = Counter({r: asked.get(r, 0) - self._left(level, r) for r in maxima})
            if level in self._closed or not +excess:
                continue
            self._closed.add(level)
            others = [
                (node, nodeset, vm)
                for nodeset, unclaimed in self._unclaimed.items()
                for node, vm in unclaimed.items()
                if level in ancestors(vm.scope) and not vm.open_to_all
                if nodeset not in usable
                or not demand.may_use(node, option)
                or not levels.issubset(ancestors(vm.scope))
            ]
            for node, nodeset, vm in sorted(others, key=lambda other: not other[2].idle):
                if node not in demand.required and any(vm.resources.get(r) for r in +excess):
                    excess.subtract(vm.resources)
                    leaving.append(node)
                    del self._unclaimed[nodeset][node]
                    self._in_the_way += [node] if vm.idle else []
        return leaving

    def _set_nodes_aside(self, place: int, nodes: Collection[str]) -> None:
        vms = (charged.get(node) for charged in self._supply.charged.values() for node in nodes)
        needed_in = max((vm.busy_for for vm in vms if vm), default=0)
        self._set_aside.append(_SetAside(place, frozenset(nodes), needed_in))

    def _ruling(
        self, place: int, demand: Demand, levels: Levels, failure: Failure | None
    ) -> Ruling:
        if not (levels or demand.barred):
            return Ruling(demand)
        nodesets = tuple(option.nodeset for option in demand.options)
        seconds = (demand.job.time_limit or math.inf) + _BACKFILL_MARGIN
        earlier = tuple(
            aside
            for aside in self._set_aside
            if aside.place < place and seconds > aside.needed_in
            if self._demands[aside.place].job.whole_id != demand.job.whole_id
        )
        key = (nodesets, levels, earlier, tuple(demand.barred))
        if key not in self._exclusions:
            self._exclusions[key] = frozenset(self._excluded(demand, levels, earlier))
        excluded = self._exclusions[key]
        # A VM that the job asks for by name costs no more room.
        if named := [
            node
            for node in demand.required & excluded
            if any(node in self._supply.charged[o.nodeset] for o in demand.open_options)
        ]:
            excluded = excluded.difference(named)
        everyone = sum(len(self._supply.nodes[nodeset]) for nodeset in nodesets)
        own = sum(n in self._supply.nodes[s] for n in demand.excluded - excluded for s in nodesets)
        allowed = everyone - len(excluded) - own
        fewest = min(option.nodes for option in demand.options)
        blocked = allowed < fewest or not excluded.isdisjoint(demand.required)
        nodeset = (demand.open_options or demand.options)[0].nodeset
        return Ruling(
            demand, excluded, allowed, blocked, demand.barred.get(nodeset, failure), nodeset
        )

    def _excluded(
        self, demand: Demand, levels: Levels, earlier: Sequence[_SetAside]
    ) -> Iterator[str]:
        set_aside = {node for aside in earlier for node in aside.nodes}
        for nodeset, scope, _ in demand.options:
            if nodeset in demand.barred:
                yield from self._supply.nodes[nodeset]
            elif binding := levels.intersection(ancestors(scope)):
                usable = {node for nodes in self._usable(nodeset, binding) for node in nodes}
                yield from {*self._supply.nodes[nodeset]} - (usable - set_aside)

    def _usable(self, nodeset: str, levels: Levels) -> Iterator[list[str]]:
        for scope, nodes in self._pools[nodeset].items():
            if scope is None or levels.issubset(ancestors(scope)):
                yield nodes

    def _count_usable(self, nodeset: str, levels: Levels, besides: frozenset[str]) -> int:
        pools = self._usable(nodeset, levels)
        return sum(len(set(nodes) - besides if besides else nodes) for nodes in pools)

    def _room_for(self, option: Option) -> int:
        """Return how many more VMs the limits allow."""
        charge = self._supply.charge[option.nodeset]
        counts = (
            0 if level in self._closed else max(0, self._left(level, resource)) // charge[resource]
            for level, maxima in self._limits(option.scope)
            for resource in maxima
            if charge.get(resource)
        )
        return min(counts, default=len(self._supply.nodes[option.nodeset]))

    def _lack_of_room(self, option: Option, count: int) -> Failure | None:
        asked = self._charge(option.nodeset, count)
        for level, maxima in self._limits(option.scope):
            for resource, maximum in maxima.items():
                used, amount = self._used[level][resource], asked.get(resource, 0)
                if amount and (amount > self._left(level, resource) or level in self._closed):
                    kept = self._granted[level][resource]
                    kept = max(kept, maximum - used) if level in self._closed else kept
                    return over_limit(
                        level,
                        resource,
                        maximum,
                        used,
                        amount,
                        kept=kept,
                        currency=self._supply.currency,
                    )
        return None

    def _left(self, level: LimitScope, resource: str) -> int:
        taken = self._used[level][resource] + self._granted[level][resource]
        return self._supply.maxima[level][resource] - taken

    def _limits(self, scope: LimitScope) -> Iterator[tuple[LimitScope, Resources]]:
        maxima = self._supply.maxima
        return ((level, maxima[level]) for level in ancestors(scope) if level in maxima)

    def _charge(self, nodeset: str, count: int) -> dict[str, int]:
        return {name: amount * count for name, amount in self._supply.charge[nodeset].items()}
