"""Giving each TPU nodeset the form of an ordinary one, whose VMs are the TPUs' workers.

Limits, pauses, sync and the reports then need not know the difference.
"""

import re

from msgspec.structs import replace

from slurm_gcp.config.problem import Problem, quoted
from slurm_gcp.config.schema import Config, Nodeset, TpuNodeset
from slurm_gcp.model import tpu
from slurm_gcp.model.cloud import last_segment, region_of

UNUSABLE = "makes no TPUs"
_ZONE = re.compile(r"[a-z]+(-[a-z]+)+[0-9]+-[a-z0-9]+")


def with_tpu_workers(config: Config, warnings: list[Problem]) -> Config:
    """A TPU nodeset with a fault is left out, so that the other nodesets still launch."""
    workers = {}
    for name, settings in config.nodeset_tpu.items():
        if why := fault(settings):
            warnings.append(Problem(("nodeset_tpu", name), f"{UNUSABLE}: {why}"))
            continue
        workers[name] = nodeset = _as_nodeset(config.project, settings)
        if settings.preserve_tpu and nodeset.hosts_per_slice > 1:
            message = "has no effect. A TPU of several workers cannot be stopped, so it is deleted."
            warnings.append(Problem(("nodeset_tpu", name, "preserve_tpu"), message))
    partitions = {
        name: replace(
            partition,
            partition_nodeset=(
                *partition.partition_nodeset,
                *filter(workers.__contains__, partition.partition_nodeset_tpu),
            ),
        )
        for name, partition in config.partitions.items()
    }
    return replace(config, nodeset=config.nodeset | workers, partitions=partitions)


def without_tpu_workers(config: Config) -> Config:
    """Return the configuration as its file has it."""
    own = {name: nodeset for name, nodeset in config.nodeset.items() if not nodeset.is_tpu}
    partitions = {
        name: replace(
            partition,
            partition_nodeset=tuple(filter(own.__contains__, partition.partition_nodeset)),
        )
        for name, partition in config.partitions.items()
    }
    return replace(config, nodeset=own, partitions=partitions)


def fault(settings: TpuNodeset) -> str | None:
    """Say why no TPU can be made from these settings."""
    kind, shape = _type_of(settings), settings.accelerator_config
    if not _ZONE.fullmatch(settings.zone or ""):
        return "it names no zone. Set zone, as in us-central1-b."
    if kind is None:
        written = f"{shape.version} {shape.topology}" if shape.is_set else settings.node_type
        problem = f"{quoted(written)} is not a type of TPU" if written else "it names no type"
        return f"{problem}. Set node_type, as in v3-8, or accelerator_config."
    if settings.preemptible and settings.reserved:
        return "it is both preemptible and reserved. Keep one of them."
    if settings.node_count_static % kind.workers or settings.node_count_dynamic_max % kind.workers:
        return (
            f"a {kind.name} has {kind.workers} workers, and each is a node. "
            f"Make both node counts multiples of {kind.workers}."
        )
    return None


def _type_of(settings: TpuNodeset) -> tpu.TpuType | None:
    shape = settings.accelerator_config
    if shape.is_set:
        return tpu.configured_type(str(shape.version), str(shape.topology))
    return tpu.tpu_type(settings.node_type or "")


def _as_nodeset(project: str, settings: TpuNodeset) -> Nodeset:
    kind, zone = _type_of(settings), str(settings.zone)
    assert kind
    subnetwork = last_segment(settings.subnetwork or "default")
    return Nodeset(
        nodeset_name=settings.nodeset_name,
        instance_template=tpu.type_link(project, zone, kind.name),
        subnetwork=f"projects/{project}/regions/{region_of(zone)}/subnetworks/{subnetwork}",
        node_count_static=settings.node_count_static,
        node_count_dynamic_max=settings.node_count_dynamic_max,
        node_conf=settings.node_conf,
        zone_policy_allow=(zone,),
        instance_properties={"scheduling": {"preemptible": settings.preemptible}},
        network_storage=settings.network_storage,
        capacity_cooldown=settings.capacity_cooldown,
    )
