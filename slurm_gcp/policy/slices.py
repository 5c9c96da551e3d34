"""Which nodes make up a TPU slice, and whether a launch asks for whole ones. Pure.

A slice is a run of node numbers: with four hosts, nodes 0 to 3, then 4 to 7. So Slurm can choose
whole slices before any exists.
"""

from collections.abc import Collection, Iterable, Sequence

from more_itertools import map_reduce

from slurm_gcp.config.names import node_number, split_name
from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.model import tpu
from slurm_gcp.model.cause import Cause
from slurm_gcp.model.cluster import Job
from slurm_gcp.model.launch import Failure


def any_in(config: Config) -> bool:
    return any(nodeset.hosts_per_slice > 1 for nodeset in config.nodeset.values())


def of(config: Config, node: str) -> tuple[str, ...]:
    """Return the nodes of this node's slice. An ordinary node is alone in its own."""
    name = split_name(config.slurm_cluster_name, node)
    nodeset = config.nodeset.get(name.nodeset) if name else None
    if name is None or nodeset is None or name.number >= nodeset.size:
        return (node,)
    size, prefix = nodeset.hosts_per_slice, node.rpartition("-")[0]
    first = name.number - name.number % size
    return tuple(f"{prefix}-{number}" for number in range(first, first + size))


def whole(config: Config, nodes: Iterable[str]) -> list[str]:
    """Return the nodes with the rest of their slices."""
    found: dict[str, None] = {}
    for node in nodes:
        if node not in found:
            found |= dict.fromkeys(of(config, node))
    return list(found)


def cut(nodeset: Nodeset, nodes: Iterable[str]) -> list[tuple[str, ...]]:
    """Group a nodeset's nodes by slice, each in the order of its workers."""
    size, in_order = nodeset.hosts_per_slice, sorted(nodes, key=node_number)
    return list(map(tuple, map_reduce(in_order, lambda node: node_number(node) // size).values()))


def misfit(nodeset: Nodeset, machine_type: str) -> str | None:
    """Say why VMs of this type cannot be what `accelerator_topology` asks for."""
    chips, shape = tpu.chips_of(machine_type), nodeset.accelerator_topology
    if nodeset.has_slice_groups and chips != tpu.CHIPS_PER_HOST:
        return (
            f"accelerator_topology {shape} is a TPU slice whose hosts have 4 chips, and "
            f"{machine_type} has {chips}. Use a type that ends in -4t, or remove the topology."
        )
    if chips and shape and not nodeset.tpu_topology:
        return (
            f"accelerator_topology {shape} is read as a GPU domain, and {machine_type} has TPUs. "
            "Remove enable_placement."
        )
    return None


def refusals(nodeset: Nodeset, nodes: Collection[str], jobs: Sequence[Job]) -> dict[str, Failure]:
    """Return those of a nodeset's nodes that must not launch, since part of a slice is missing."""
    size, wanted = nodeset.hosts_per_slice, set(nodes)
    if size == 1 or not nodes:
        return {}
    prefix = next(iter(nodes)).rpartition("-")[0]
    split = Failure(Cause.TRANSIENT, f"Slurm chose part of a TPU slice of {size} nodes.", "job")
    refused = {node: split for part in cut(nodeset, nodes) if len(part) < size for node in part}
    for job in jobs:
        here = [node for node in job.nodes if node.rpartition("-")[0] == prefix]
        if len(here) % size:
            message = (
                f"a TPU slice has {size} nodes, and the job has {len(here)}. "
                f"Ask for a multiple of {size}."
            )
            why = Failure(Cause.INVALID, message, "job")
            refused |= dict.fromkeys(wanted.intersection(here), why)
        elif any(len(part) < size for part in cut(nodeset, here)):
            refused |= dict.fromkeys(wanted.intersection(here), split)
    # What is left of a slice that lost some nodes to a job's refusal cannot be made either.
    rest = cut(nodeset, wanted - refused.keys())
    return refused | {node: split for part in rest if len(part) < size for node in part}
