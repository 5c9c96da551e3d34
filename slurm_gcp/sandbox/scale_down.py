"""A site's configuration, cut down to what one machine can rehearse."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from slurm_gcp.config.names import managed_nodesets, unusable_tpus
from slurm_gcp.config.schema import CloudParameters, Config, Nodeset, Partition, TpuNodeset
from slurm_gcp.config.tpu_nodesets import without_tpu_workers
from slurm_gcp.model.errors import UsageError
from slurm_gcp.sandbox.cluster import LONGEST_NODE_NAME

MOST_STATIC_NODES = 2
LONGEST_COOLDOWN = 30
LONGEST_ORPHAN_GRACE = 15

# What is copied is listed, rather than what is not, so that no new key can lead to the real site.
_COPIED = (
    "project",
    "slurm_cluster_name",
    "enable_debug_logging",
    "extra_logging_flags",
    "endpoint_versions",
    "max_concurrent_inserts",
    "max_deletions_per_sync",
    "prices",
    "price_discount",
    "currency",
    "budgets",
)
_REBUILT = ("nodeset", "nodeset_dyn", "nodeset_tpu", "partitions", "limits", "reclaim")
_TIMEOUTS = ("resume_timeout", "suspend_timeout", "slurmd_timeout")
_NODE_KEYS = (
    "cpus sockets socketsperboard corespersocket threadspercore realmemory memspeclimit "
    "feature features weight"
)
_PARTITION_KEYS = (
    "default defaulttime maxtime minnodes maxnodes oversubscribe lln prioritytier "
    "priorityjobfactor defmempercpu defmempernode maxmempercpu maxmempernode powerdownonidle "
    "resumetimeout suspendtime suspendtimeout"
)


def scale_down(
    site: Config, most_nodes: int, *, real_timers: bool = False
) -> tuple[Config, list[str], list[str]]:
    """Return the copy, a line for each thing scaled, and a line for each thing left out."""
    scaled: list[str] = []
    left_out = [
        *(f"nodeset {name}: its nodes join by themselves" for name in site.nodeset_dyn),
        *(f"nodeset {tpus.nodeset_name}: it makes no TPUs" for tpus in unusable_tpus(site)),
        *(
            f"nodeset {n}: GKE makes its nodes"
            for n, nodeset in site.nodeset.items()
            if nodeset.gke_nodepool
        ),
    ]
    nodesets = {}
    for nodeset in managed_nodesets(site):
        name, size = nodeset.nodeset_name, min(nodeset.size, most_nodes)
        if not size:
            left_out.append(f"nodeset {name}: it has no nodes")
        elif nodeset.hosts_per_slice > most_nodes:
            left_out.append(f"nodeset {name}: one TPU slice has more than {most_nodes} nodes")
        elif len(f"{site.slurm_cluster_name}-{name}-{size - 1}") > LONGEST_NODE_NAME:
            left_out.append(f"nodeset {name}: node names here end at {LONGEST_NODE_NAME} letters")
        else:
            nodesets[name] = _nodeset(nodeset, most_nodes, scaled, left_out)
            if not real_timers:
                nodesets[name] = _with_short_timers(nodesets[name], left_out)
    partitions = {}
    for name, partition in site.partitions.items():
        if members := tuple(member for member in partition.partition_nodeset if member in nodesets):
            conf = _kept(partition.partition_conf, _PARTITION_KEYS, f"partition {name}", left_out)
            partitions[name] = Partition(
                partition_name=name,
                partition_nodeset=members,
                partition_nodeset_tpu=tuple(m for m in members if nodesets[m].is_tpu),
                enable_job_exclusive=partition.enable_job_exclusive,
                partition_conf=conf,
            )
        else:
            left_out.append(f"partition {name}: none of its nodesets is here")
    if not nodesets:
        raise UsageError(
            " ".join(["No nodeset can be rehearsed.", *(f"{line}." for line in left_out)])
        )
    if not partitions:
        tpus = tuple(name for name, nodeset in nodesets.items() if nodeset.is_tpu)
        partitions["all"] = Partition(
            partition_name="all", partition_nodeset=tuple(nodesets), partition_nodeset_tpu=tpus
        )
        scaled.append("no partition holds these nodesets, so they are in one named all")

    limited = {
        name: limits for name, limits in site.limits.partitions.items() if name in partitions
    }
    copy = Config(
        **{key: getattr(site, key) for key in _COPIED},
        nodeset=nodesets,
        nodeset_tpu={name: _tpus(site, kept) for name, kept in nodesets.items() if kept.is_tpu},
        partitions=partitions,
        limits=replace(site.limits, partitions=limited),
        reclaim=replace(
            site.reclaim,
            partitions=tuple(
                partition for partition in site.reclaim.partitions if partition in partitions
            ),
        ),
        orphan_grace=min(site.orphan_grace, LONGEST_ORPHAN_GRACE),
    )
    if real_timers:
        timeouts = {key: getattr(site.cloud_parameters, key) for key in _TIMEOUTS}
        copy = replace(
            copy, orphan_grace=site.orphan_grace, cloud_parameters=CloudParameters(**timeouts)
        )
    if copy.orphan_grace < site.orphan_grace:
        scaled.append(f"orphan_grace is {copy.orphan_grace} s")
    if any(
        kept.capacity_cooldown < site.nodeset[name].capacity_cooldown
        for name, kept in nodesets.items()
    ):
        scaled.append(f"capacity_cooldown is at most {LONGEST_COOLDOWN} s")
    if copy.has_limits:
        scaled.append("limits are as written, so a copy this small may never reach them")
    if keys := [
        key
        for key, value in asdict(site).items()
        if key not in (*_REBUILT, "orphan_grace") and value != getattr(copy, key)
    ]:
        left_out.append(f"the keys {', '.join(keys)}")
    return copy, scaled, left_out


def as_written(value: Any) -> Any:
    """Return settings as a YAML file would hold them."""
    if isinstance(value, Config):
        value = without_tpu_workers(value)
    if isinstance(value, Struct):
        return {
            key: as_written(member) for key, member in asdict(value).items() if member is not None
        }
    if isinstance(value, dict):
        return {key: as_written(member) for key, member in value.items()}
    return [as_written(element) for element in value] if isinstance(value, tuple) else value


def _nodeset(nodeset: Nodeset, most: int, scaled: list[str], left_out: list[str]) -> Nodeset:
    name = nodeset.nodeset_name
    # Each static node is a slurmd that never ends, and must leave room for one that does.
    room = most - bool(nodeset.node_count_dynamic_max)
    static = min(nodeset.node_count_static, MOST_STATIC_NODES, room)
    dynamic = min(nodeset.node_count_dynamic_max, most - static)
    if (hosts := nodeset.hosts_per_slice) > 1:
        room = most - most % hosts
        static = min(nodeset.node_count_static, hosts, room - hosts * bool(dynamic))
        dynamic = min(nodeset.node_count_dynamic_max, room - static)
    changes = [
        f"{now} of {was:,} {kind}"
        for kind, now, was in (
            ("static", static, nodeset.node_count_static),
            ("dynamic", dynamic, nodeset.node_count_dynamic_max),
        )
        if now != was
    ]
    if changes:
        scaled.append(f"nodeset {name} has {' and '.join(changes)} nodes")
    if nodeset.network_storage:
        left_out.append(f"nodeset {name}: network_storage")
    return replace(
        nodeset,
        node_count_static=static,
        node_count_dynamic_max=dynamic,
        node_conf=_kept(nodeset.node_conf, _NODE_KEYS, f"nodeset {name}", left_out),
        network_storage=(),
    )


def _tpus(site: Config, kept: Nodeset) -> TpuNodeset:
    same = ("node_count_static", "node_count_dynamic_max", "node_conf", "capacity_cooldown")
    return replace(
        site.nodeset_tpu[kept.nodeset_name],
        **{key: getattr(kept, key) for key in same},
        network_storage=(),
        # It needs Google's boot script, and no worker here runs one.
        docker_image=None,
    )


def _with_short_timers(nodeset: Nodeset, left_out: list[str]) -> Nodeset:
    if nodeset.boot_allowance is not None:
        left_out.append(f"nodeset {nodeset.nodeset_name}: boot_allowance")
    cooldown = min(nodeset.capacity_cooldown, LONGEST_COOLDOWN)
    return replace(nodeset, capacity_cooldown=cooldown, boot_allowance=None)


def _kept(conf: dict[str, str], keys: str, owner: str, left_out: list[str]) -> dict[str, str]:
    """Keep the Slurm settings that need no account, group, device or address of the site's."""
    kept = {key: value for key, value in conf.items() if key.lower() in keys.split()}
    if others := [key for key in conf if key not in kept]:
        left_out.append(f"{owner}: {', '.join(others)}")
    return kept
