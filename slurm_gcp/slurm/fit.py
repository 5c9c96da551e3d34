"""How a job would lie on a pool of like nodes. Pure."""

import re
from collections import Counter
from typing import NamedTuple

from more_itertools import map_reduce

from slurm_gcp.config.names import nodeset_of
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model.cloud import Json
from slurm_gcp.slurm.inventory import Inventory, Shape
from slurm_gcp.slurm.needs import Needs

_FEATURE_TOKENS = re.compile(r"[&|,()]|[^&|,()]+")
_MOST_FEATURE_TOKENS = 100


class NodePool(NamedTuple):
    """A nodeset, or like nodes that are not ours, which go by the first of them."""

    name: str
    nodeset: Nodeset | None
    shape: Shape
    nodes: frozenset[str]


class NodeShare(NamedTuple):
    """What a job takes of each of its nodes."""

    cpus: int
    memory_mb: int
    gres: dict[str, int]


def pools(config: Config, inventory: Inventory) -> list[NodePool]:
    """Return the pools in the order in which Slurm prefers them."""

    def key(node: str) -> str | Shape:
        nodeset = nodeset_of(config, node)
        return nodeset.nodeset_name if isinstance(nodeset, Nodeset) else inventory.shapes[node]

    found = []
    for kind, nodes in map_reduce(inventory.shapes, key).items():
        if isinstance(kind, str):
            ((usual, _),) = Counter(inventory.shapes[node] for node in nodes).most_common(1)
            found.append(NodePool(kind, config.nodeset[kind], usual, frozenset(nodes)))
        else:
            found.append(NodePool(f"like {nodes[0]}", None, kind, frozenset(nodes)))
    return sorted(found, key=lambda pool: pool.shape.weight)


def share(needs: Needs, nodes: int) -> NodeShare:
    """Spread a job evenly over this many nodes."""
    tasks = needs.tasks_per_node or divided(needs.tasks, nodes)
    gres = dict(needs.gres_per_node)
    for name, count in (
        *((name, count * tasks) for name, count in needs.gres_per_task),
        *((name, divided(count, nodes)) for name, count in needs.gres_per_job),
    ):
        gres[name] = max(gres.get(name, 0), count)
    gpus = gpus_in(gres)
    cpus = max(needs.cpus_per_node, tasks * needs.cpus_per_task, gpus * needs.cpus_per_gpu)
    memory = needs.memory_mb * (cpus if needs.memory_is_per_cpu else 1)
    return NodeShare(cpus, gpus * needs.memory_per_gpu_mb or memory, gres)


def gpus_in(gres: dict[str, int]) -> int:
    typed = sum(count for name, count in gres.items() if name.startswith("gpu:"))
    return max(typed, gres.get("gpu", 0))


def fewest_nodes(needs: Needs, shape: Shape) -> int:
    """Return the fewest nodes that the job allows and that hold it.

    Whatever no number of nodes would cure is left for `share` to show.
    """
    low = max(needs.min_nodes, len(needs.required))
    if needs.tasks_per_node:
        low = max(low, divided(needs.tasks, needs.tasks_per_node))
    high = max(low, needs.max_nodes or max([needs.tasks, *dict(needs.gres_per_job).values()]))
    incurable = _lacks(share(needs, high), shape)
    while low < high:
        middle = (low + high) // 2
        if _lacks(share(needs, middle), shape) <= incurable:
            high = middle
        else:
            low = middle + 1
    return low


def _lacks(taken: NodeShare, shape: Shape) -> set[str]:
    has = dict(shape.gres)
    short = {"cpus": taken.cpus > shape.cpus, "memory": taken.memory_mb > shape.memory_mb}
    short |= {f"gres/{name}": count > has.get(name, 0) for name, count in taken.gres.items()}
    return {name for name, is_short in short.items() if is_short}


def divided(amount: int, parts: int) -> int:
    return -(-amount // parts)


def feature_constraint(expression: str) -> Json | None:
    """Translate `--constraint`, which Slurm reads from left to right.

    Brackets and counts speak of all of a job's nodes together, and give None.

    >>> feature_constraint("a|b&c")
    {'and': [{'or': [{'feature a': True}, {'feature b': True}]}, {'feature c': True}]}
    """
    tokens = _FEATURE_TOKENS.findall(expression)
    if re.search(r"[][*]|[^&|,()]{900}", expression) or len(tokens) > _MOST_FEATURE_TOKENS:
        return None
    outer: list[tuple[Json, str]] = []
    left: Json = {}
    operator = "and"
    for token in tokens:
        if token in "&,|":
            operator = "or" if token == "|" else "and"
        elif token == "(":
            outer.append((left, operator))
            left = {}
        else:
            right: Json = {f"feature {token}": True}
            if token == ")":
                right, (left, operator) = left, outer.pop() if outer else ({}, "and")
            left = {operator: [left, right]} if left else right
    return left
