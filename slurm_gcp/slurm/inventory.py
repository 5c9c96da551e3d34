"""What nodes offer, in the detail that fitting jobs to them takes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from slurm_gcp.model.cluster import Node, NodeResources
from slurm_gcp.slurm import output
from slurm_gcp.slurm.controller import Slurm


@dataclass(frozen=True, slots=True)
class Shape:
    """What like nodes have in common. CPUs and memory are what jobs may use."""

    cpus: int
    threads_per_core: int
    memory_mb: int
    gres: tuple[tuple[str, int], ...]
    features: tuple[str, ...]
    partitions: tuple[str, ...]
    weight: int


@dataclass(frozen=True, slots=True)
class Inventory:
    nodes: Mapping[str, Node]
    use: Mapping[str, NodeResources]
    shapes: Mapping[str, Shape]
    partitions: Mapping[str, Mapping[str, str]]
    free_licences: Mapping[str, int]
    # SelectType and SelectTypeParameters, in upper case.
    selection: str
    # Slurm 24.11 shows `-n8` as `-N1 -n8` if some node could hold it. 22.05 and 26.05 do not.
    guesses_look_given: bool


def take_inventory(slurm: Slurm) -> Inventory:
    text = slurm.show_nodes_in_detail()
    use, settings = output.node_resources(text), slurm.settings()
    free = re.findall(r"^LicenseName=(\S+) .*?Free=(\d{1,15})", slurm.show("licenses"), re.M)
    return Inventory(
        nodes=output.nodes(text),
        use=use,
        shapes={name: _shape(fields, use[name]) for name, fields, _ in output.node_records(text)},
        partitions=slurm.partitions(),
        free_licences={name: int(count) for name, count in free},
        selection=f"{settings.get('selecttype')} {settings.get('selecttypeparameters')}".upper(),
        guesses_look_given="23" <= settings.get("slurm_version", "") < "26",
    )


def _shape(fields: str, use: NodeResources) -> Shape:
    return Shape(
        cpus=output.whole(output.value(fields, "CPUEfctv")) or use.cpus,
        threads_per_core=output.whole(output.value(fields, "ThreadsPerCore")) or 1,
        memory_mb=use.memory_mb - output.whole(output.value(fields, "MemSpecLimit")),
        gres=tuple(sorted(output.node_gres(output.value(fields, "Gres")).items())),
        features=use.features,
        partitions=use.partitions,
        weight=output.whole(output.value(fields, "Weight")),
    )
