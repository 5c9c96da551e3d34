"""Node names: `<cluster>-<nodeset>-<index>`, resolved against the configuration."""

from functools import lru_cache

from msgspec import Struct

from slurm_gcp.config.schema import Config, Nodeset, TpuNodeset


class NodeName(Struct, frozen=True):
    nodeset: str
    number: int


# A pass asks about each name half a dozen times.
@lru_cache(maxsize=1 << 17)
def split_name(cluster: str, name: str) -> NodeName | None:
    """Read a name that has the form of this cluster's nodes, whether or not it is configured.

    >>> split_name("my-lab", "my-lab-gpu-12")
    NodeName(nodeset='gpu', number=12)
    """
    prefix, _, digits = name.rpartition("-")
    nodeset = _nodeset_in(cluster, prefix)
    canonical = digits.isascii() and digits.isdigit() and (digits == "0" or digits[0] != "0")
    return NodeName(nodeset, int(digits)) if nodeset and canonical and len(digits) < 10 else None


@lru_cache(maxsize=1024)
def _nodeset_in(cluster: str, prefix: str) -> str:
    """Cached, so that a nodeset's nodes share one copy of its name."""
    return prefix[len(cluster) + 1 :] if prefix.startswith(f"{cluster}-") else ""


def nodeset_of(config: Config, node: str) -> Nodeset | TpuNodeset | None:
    """Return the nodeset whose node this is, or None if the node is not ours to power."""
    name = split_name(config.slurm_cluster_name, node)
    if name is None:
        return None
    nodeset = config.nodeset.get(name.nodeset) or config.nodeset_tpu.get(name.nodeset)
    if nodeset is None or name.number >= nodeset.size:
        return None
    return None if isinstance(nodeset, Nodeset) and nodeset.gke_nodepool else nodeset


def managed_nodesets(config: Config) -> list[Nodeset]:
    """Return the nodesets whose VMs we create and delete."""
    return [nodeset for nodeset in config.nodeset.values() if not nodeset.gke_nodepool]


def unusable_tpus(config: Config) -> list[TpuNodeset]:
    """Return the TPU nodesets that can make no TPU. Slurm has their nodes all the same."""
    return [tpus for name, tpus in config.nodeset_tpu.items() if name not in config.nodeset]


def node_number(node: str) -> int:
    return int(node.rpartition("-")[2])


def node_names(config: Config, nodeset: Nodeset | TpuNodeset) -> list[str]:
    prefix = f"{config.slurm_cluster_name}-{nodeset.nodeset_name}"
    return [f"{prefix}-{number}" for number in range(nodeset.size)]


def short_name(host: str) -> str:
    return host.partition(".")[0]


def summary_folder(config: Config) -> str:
    return config.summary_dir or f"{config.slurm_state_dir}/summary"
