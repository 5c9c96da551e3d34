"""Which of a site's managed groups a static node belongs in, as Google's Terraform names them."""

from slurm_gcp.config.schema import Config, Nodeset
from slurm_gcp.policy import placement

_MOST_IN_A_GROUP = 1000


def nodes_in_a_group(nodeset: Nodeset) -> int:
    if nodeset.slice_size:
        return nodeset.slice_size
    return (
        placement.policy_size(nodeset, "", 0) if nodeset.accelerator_topology else _MOST_IN_A_GROUP
    )


def of_static_node(config: Config, nodeset: Nodeset, number: int) -> str:
    """`mig_name` is the first group's. The others have their own number in place of its 0."""
    index = number // nodes_in_a_group(nodeset)
    first = nodeset.mig_name or ""
    if first and not index:
        return first
    usual = f"{config.slurm_cluster_name}-{nodeset.nodeset_name}-mig"
    return f"{first.removesuffix('-0') if first.endswith('-0') else usual}-{index}"
